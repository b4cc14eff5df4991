//! Follows the certificate's Secret, so that the server presents a new one without a restart.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_util::sync::CancellationToken;

use super::serving_cert::{InvalidCert, ServingCert, provider};
use super::{PROGRESS, SecretData, stored_cert};
use crate::api::{Error, Result};
use crate::controller::{Cluster, Lifecycle};

/// A certificate from an issuer whose clock is ahead becomes valid without any change to its
/// Secret.
const RETRY_PERIOD: Duration = Duration::from_secs(5);
/// Its key never leaves the process, so it need only outlast that.
const SELF_SIGNED_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);

/// Holds the last good certificate. A deleted or damaged Secret leaves it in place.
#[derive(Debug)]
pub(crate) struct CertWatcher {
    secret: String,
    host: String,
    current: RwLock<Option<Arc<CertifiedKey>>>,
    loaded: CancellationToken,
    /// Whether it is in order that there is no Secret.
    is_optional: bool,
}

impl CertWatcher {
    pub(crate) fn new(secret: &str, host: &str) -> Arc<Self> {
        Arc::new(Self {
            secret: secret.to_owned(),
            host: host.to_owned(),
            current: RwLock::default(),
            loaded: CancellationToken::new(),
            is_optional: false,
        })
    }

    /// One that has a certificate of its own until the Secret has one.
    pub(crate) fn self_signed(secret: &str, host: &str) -> Result<Arc<Self>, Error> {
        let step = format!("make a certificate for {host}");
        let now = Timestamp::now();
        let issued = ServingCert::issue(host, now, SELF_SIGNED_LIFETIME)
            .map_err(|error| Error::run(&step, &error))?;
        let key = issued
            .load(host, now)
            .map_err(|error| Error::run(&step, &error))?;
        Ok(Arc::new(Self {
            secret: secret.to_owned(),
            host: host.to_owned(),
            current: RwLock::new(Some(Arc::new(key))),
            loaded: CancellationToken::new(),
            is_optional: true,
        }))
    }

    /// Runs until the Secret cannot be read from the caches of `cluster`.
    pub(crate) async fn run(&self, cluster: &Cluster, mut lifecycle: Lifecycle) -> Result {
        let secret = self.secret.as_str();
        let mut last_problem = None;
        loop {
            let stored = cluster.get::<Secret>((cluster.operator_namespace(), secret))?;
            let data = stored
                .and_then(|stored| stored.data.clone())
                .unwrap_or_default();
            if self.is_optional && data.is_empty() {
                lifecycle.changed().await;
                continue;
            }
            let result = self
                .update(&data, Timestamp::now())
                .map_err(|problem| problem.to_string());
            match &result {
                Ok(true) => {
                    tracing::info!(secret, "serving a new certificate");
                    self.loaded.cancel();
                }
                Err(problem) if last_problem.as_ref() != Some(problem) => {
                    tracing::warn!(
                        secret,
                        problem,
                        "no usable certificate; any earlier one stays in use"
                    );
                }
                _ => {}
            }
            last_problem = result.err();
            tokio::select! {
                () = lifecycle.changed() => {}
                () = tokio::time::sleep(RETRY_PERIOD), if last_problem.is_some() => {}
            }
        }
    }

    /// Waits until there is a certificate to present.
    pub(crate) async fn loaded(&self) {
        self.loaded.cancelled().await;
    }

    /// Takes the Secret's certificate if it is good. Returns whether that is a new one.
    pub(crate) fn update(&self, data: &SecretData, now: Timestamp) -> Result<bool, InvalidCert> {
        let stored = stored_cert(data);
        // An outside Secret need not hold its CA.
        let new = Arc::new(if data.contains_key(PROGRESS) {
            stored.verify(&self.host, now)?
        } else {
            stored.load(&self.host, now)?
        });
        let old = self.current.write().replace(Arc::clone(&new));
        Ok(old.is_none_or(|old| old.cert != new.cert))
    }

    pub(crate) fn tls_config(self: Arc<Self>) -> Result<ServerConfig, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }
}

impl ResolvesServerCert for CertWatcher {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.read().clone()
    }
}
