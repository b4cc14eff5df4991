//! The OTLP exporter over HTTP, with the TLS that kube uses and one line of log for each outage.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::Value;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use reqwest::{Certificate, Identity};
use tokio::runtime::Runtime;

use super::setting;
use crate::api::text;

/// OTLP's own default.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How `Debug` shows a Secret and its data, as when `#[instrument]` records an argument.
const SIGNS_OF_A_SECRET: [&str; 2] = ["Secret {", "ByteString("];

#[derive(Debug)]
pub(super) struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

/// It is called on the exporter's thread, and works after the operator's runtime has ended.
#[derive(Debug)]
struct Client {
    http: reqwest::Client,
    runtime: Runtime,
}

impl Exporter {
    pub(super) fn from_env() -> Result<Self, String> {
        if let Some((name, protocol)) =
            setting("PROTOCOL").filter(|(_, value)| value != "http/protobuf")
        {
            return Err(format!(
                "{name} is {protocol:?}, and only http/protobuf is spoken. A collector takes that on port 4318"
            ));
        }
        let (name, endpoint) = setting("ENDPOINT").unwrap_or_default();
        // The value is not quoted, since it can hold a password.
        let url = reqwest::Url::parse(&endpoint).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| format!("{name} is no URL such as http://collector:4318"))?;
        let otlp = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_http_client(Client::from_env(url.scheme() == "https")?)
            .build()
            .map_err(|error| error.to_string())?;
        Ok(Self {
            otlp,
            is_failing: AtomicBool::new(false),
        })
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        for attribute in batch.iter_mut().flat_map(|span| &mut span.attributes) {
            if let Value::String(text) = &attribute.value
                && SIGNS_OF_A_SECRET
                    .iter()
                    .any(|sign| text.as_str().contains(sign))
            {
                attribute.value = "REDACTED".into();
            }
        }
        let result = self.otlp.export(batch).await;
        match (
            &result,
            self.is_failing.swap(result.is_err(), Ordering::Relaxed),
        ) {
            (Err(error), false) => tracing::warn!(%error, "cannot send traces; spans are dropped"),
            (Ok(()), true) => tracing::info!("traces are sent again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

impl Client {
    fn from_env(is_tls: bool) -> Result<Self, String> {
        #[allow(
            deprecated,
            reason = "kube uses ring too, and it needs only a C compiler"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let milliseconds = setting("TIMEOUT").and_then(|(_, value)| value.parse().ok());
        let timeout = milliseconds
            .filter(|count| *count > 0)
            .map_or(TIMEOUT, Duration::from_millis);
        // The runtime stands still between batches, and would not see an idle connection close.
        let mut http = reqwest::Client::builder()
            .timeout(timeout)
            .pool_max_idle_per_host(0)
            .redirect(reqwest::redirect::Policy::none());
        if let Some((name, pem)) = file("CERTIFICATE")? {
            let roots = Certificate::from_pem_bundle(&pem)
                .ok()
                .filter(|roots| !roots.is_empty());
            http = http
                .tls_certs_only(roots.ok_or_else(|| format!("{name} names no PEM certificate"))?);
        } else if !is_tls {
            // The image need not have any roots.
            http = http.tls_certs_only([]);
        }
        match (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
            (None, None) => {}
            (Some((name, certificate)), Some((_, key))) => {
                let identity = Identity::from_pem(&[certificate, key].join(&b'\n'));
                http = http.identity(
                    identity.map_err(|error| format!("{name}: {}", text::chain(&error)))?,
                );
            }
            (Some((name, _)), None) | (None, Some((name, _))) => {
                return Err(format!(
                    "{name} is set, and a client needs both a certificate and a key"
                ));
            }
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        Ok(Self {
            http: http.build().map_err(|error| text::chain(&error))?,
            runtime: runtime.map_err(|error| text::chain(&error))?,
        })
    }
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        self.runtime.block_on(self.http.send_bytes(request))
    }
}

/// The name of an exporter's variable, and what is in the file that it names.
fn file(suffix: &str) -> Result<Option<(String, Vec<u8>)>, String> {
    let Some((name, path)) = setting(suffix) else {
        return Ok(None);
    };
    let bytes =
        std::fs::read(&path).map_err(|error| format!("{name}: cannot read {path}: {error}"))?;
    Ok(Some((name, bytes)))
}
