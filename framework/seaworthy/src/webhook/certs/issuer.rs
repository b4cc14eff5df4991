//! Who provides a webhook's certificate.

use std::time::Duration;

use serde_json::Value;

/// On the Service: the Secret that OpenShift is to fill.
pub(crate) const OPENSHIFT_SECRET: &str = "service.beta.openshift.io/serving-cert-secret-name";

/// Who provides a webhook's certificate, and tells the API server to trust it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Certificates(pub(in crate::webhook) Issuer);

#[derive(Clone, Debug)]
pub(in crate::webhook) enum Issuer {
    Operator(Duration),
    CertManager,
    OpenShift,
    Outside,
}

impl Certificates {
    /// The operator, with certificates that last this long, but at least 30 seconds.
    pub fn lasting(lifetime: Duration) -> Self {
        Self(Issuer::Operator(lifetime.max(Duration::from_secs(30))))
    }

    /// cert-manager, from a Certificate that the user makes. It has the Service's name and fills
    /// the Secret.
    pub fn cert_manager() -> Self {
        Self(Issuer::CertManager)
    }

    /// OpenShift's service CA.
    pub fn openshift() -> Self {
        Self(Issuer::OpenShift)
    }

    /// Anything else that writes the Secret's `tls.crt` and `tls.key`, and the registration's
    /// `caBundle`.
    pub fn outside() -> Self {
        Self(Issuer::Outside)
    }
}

/// The operator, with certificates that last a year.
impl Default for Certificates {
    fn default() -> Self {
        Self::lasting(Duration::from_hours(365 * 24))
    }
}

impl Issuer {
    /// Annotates a registration or a definition, so that the issuer puts the CA of `service` into
    /// it.
    pub(in crate::webhook) fn request_injection(
        &self,
        object: &mut Value,
        namespace: &str,
        service: &str,
    ) {
        let (key, value) = match self {
            Self::CertManager => (
                "cert-manager.io/inject-ca-from",
                format!("{namespace}/{service}"),
            ),
            Self::OpenShift => (
                "service.beta.openshift.io/inject-cabundle",
                "true".to_owned(),
            ),
            Self::Operator(_) | Self::Outside => return,
        };
        object["metadata"]["annotations"][key] = value.into();
    }
}
