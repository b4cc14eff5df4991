//! Serving certificates.
//!
//! A certificate lives in a Secret. Unless another issuer provides it, the [`CertRotator`] renews
//! it there, by the steps in `rotation`, and keeps its CA in the registrations. In each replica a
//! [`CertWatcher`] follows the Secret, and gives the server the last good certificate.

mod issuer;
mod rotation;
mod rotator;
mod serving_cert;
mod watcher;

use std::collections::BTreeMap;

use k8s_openapi::ByteString;

pub use self::issuer::Certificates;
pub(super) use self::issuer::Issuer;
pub(crate) use self::issuer::OPENSHIFT_SECRET;
#[cfg(test)]
pub(super) use self::rotation::Rotation;
pub(super) use self::rotator::{CertRotator, delete_issued_secret};
use self::serving_cert::ServingCert;
#[cfg(test)]
pub(super) use self::serving_cert::provider;
pub(super) use self::watcher::CertWatcher;

/// The `data` of a Secret.
pub(crate) type SecretData = BTreeMap<String, ByteString>;

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const CA: &str = "ca.crt";
/// Present in every Secret that we issue, and in no other.
pub(super) const PROGRESS: &str = "rotation.json";

fn stored_cert(data: &SecretData) -> ServingCert {
    let text = |key| {
        data.get(key)
            .map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned())
            .unwrap_or_default()
    };
    ServingCert {
        certificate: text(CERTIFICATE),
        key: text(KEY),
        ca: text(CA),
    }
}
