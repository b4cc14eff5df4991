//! The HTTP client for downloads and probes.

/// A builder that trusts the system's CA store and follows its proxy settings.
pub(crate) fn builder() -> reqwest::ClientBuilder {
    // ring is the provider that kube uses. If the program has chosen another, that one stays.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().user_agent(crate::USER_AGENT)
}
