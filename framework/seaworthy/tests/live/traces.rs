//! Traces of passes, as a collector receives them.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::routing::post;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Attribute;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use parking_lot::Mutex;
use prost::Message;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::{
    Binary, GateOptions, Outcome, Rig, Step, config_map, deployment, everywhere, run,
};

const PASSWORD: &str = "correct horse battery";

/// A collector, which also passes requests on to the API server so as to see their headers.
struct Receiver {
    url: String,
    kubeconfig: NamedTempFile,
    seen: Arc<Mutex<Seen>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Default)]
struct Seen {
    exports: Vec<(http::HeaderMap, Bytes)>,
    /// The path of each request to the API server, by its `traceparent`.
    parents: HashMap<String, String>,
}

impl Receiver {
    /// Installs the operator too.
    async fn start(rig: &Rig<'_>) -> Result<Self, Box<dyn std::error::Error>> {
        let operator = rig.operator().controller(everywhere(&rig.scripts));
        rig.apply(&operator.serving_namespaces([rig.name]).manifests()?)
            .await?;
        let client = rig.service_account(rig.name, rig.name).await?.client()?;
        let seen = Arc::<Mutex<Seen>>::default();
        let export = {
            let seen = seen.clone();
            async move |headers, body| seen.lock().exports.push((headers, body))
        };
        let forward = {
            let seen = seen.clone();
            async move |request: Request| {
                let (mut head, body) = request.into_parts();
                if let Some(parent) = head.headers.get("traceparent") {
                    let parent = parent.to_str().unwrap().to_owned();
                    seen.lock()
                        .parents
                        .insert(parent, head.uri.path().to_owned());
                }
                head.headers.remove("host");
                let body = to_bytes(body, usize::MAX).await.unwrap();
                let reply = client
                    .send(http::Request::from_parts(head, body.into()))
                    .await;
                reply.unwrap().map(Body::new)
            }
        };
        let routes = Router::new()
            .route("/v1/traces", post(export))
            .fallback(forward);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let config = json!({
            "clusters": [{"name": "test", "cluster": {"server": url}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "current-context": "test",
        });
        let kubeconfig = NamedTempFile::new()?;
        std::fs::write(&kubeconfig, config.to_string())?;
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self {
            url,
            kubeconfig,
            seen,
            _server: AbortOnDropHandle::new(server),
        })
    }

    fn operator(&self, rig: &Rig, variables: &[(&str, &str)]) -> Binary {
        let line = format!("{0} run --namespaces {0}", rig.name);
        Binary::start(&line, self.kubeconfig.path(), variables)
    }
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    let found = attributes.iter().find(|attribute| attribute.key == key);
    match found.and_then(|found| found.value.clone()?.value) {
        Some(Attribute::StringValue(text)) => text,
        Some(Attribute::IntValue(number)) => number.to_string(),
        _ => String::new(),
    }
}

fn is_error(span: &Span) -> bool {
    span.status
        .as_ref()
        .is_some_and(|status| status.code() == StatusCode::Error)
}

/// The first span called `name` with these attributes, within `parent` or else at the root.
fn find<'a>(
    spans: &'a [Span],
    parent: Option<&Span>,
    name: &str,
    attributes: &[(&str, &str)],
) -> &'a Span {
    let parent_id = parent.map_or(&[][..], |parent| &parent.span_id);
    let mut candidates = spans
        .iter()
        .filter(|span| span.name == name && span.parent_span_id == parent_id);
    let has = |span: &&Span| {
        attributes
            .iter()
            .all(|(key, value)| attribute(&span.attributes, key) == *value)
    };
    candidates
        .find(has)
        .unwrap_or_else(|| panic!("no {name} has {attributes:?}: {spans:#?}"))
}

#[test]
fn a_pass_is_a_trace_with_its_applies_gates_and_requests_and_no_secret() {
    run("traced", async |rig| {
        let receiver = Receiver::start(rig).await?;
        let operator = receiver.operator(
            rig,
            &[
                ("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.url),
                ("OTEL_EXPORTER_OTLP_HEADERS", "tenant=a"),
                ("OTEL_RESOURCE_ATTRIBUTES", "service.version=given"),
                // So all that arrives was flushed at the end.
                ("OTEL_BSP_SCHEDULE_DELAY", "3600000"),
                ("RUST_LOG", "off"),
            ],
        );
        let secret = json!({"kind": "Secret", "metadata": {"name": "login"}, "stringData": {"value": PASSWORD}});
        let server = Step::Run(deployment("web:1", 1), GateOptions::default());
        rig.put("sound", [Step::InSpan(secret), server]).await?;
        // The API server quotes the key that it refuses.
        let invalid =
            json!({"kind": "Secret", "metadata": {"name": "bad"}, "stringData": {PASSWORD: ""}});
        rig.put("refused", [Step::Apply(invalid)]).await?;
        rig.wait_for_condition(&rig.api, "sound", "Ready", "True")
            .await?;
        assert!(
            rig.expect("refused", "Stalled", true, "Refused")
                .await
                .contains(PASSWORD)
        );
        assert!(receiver.seen.lock().exports.is_empty());
        assert!(!operator.terminate().await.contains("pass"));

        let seen = receiver.seen.lock();
        let mut spans = Vec::new();
        for (headers, body) in &seen.exports {
            assert_eq!(headers["tenant"], "a");
            assert!(!String::from_utf8_lossy(body).contains(PASSWORD));
            for batch in ExportTraceServiceRequest::decode(body.clone())?.resource_spans {
                let resource = batch.resource.unwrap().attributes;
                assert_eq!(attribute(&resource, "service.name"), "traced");
                assert_eq!(attribute(&resource, "service.version"), "given");
                spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans));
            }
        }
        let sound = [("controller", "script"), ("object", "traced/sound")];
        let first = find(
            &spans,
            None,
            "pass",
            &[sound[0], sound[1], ("outcome", "waiting")],
        );
        let authors = find(
            &spans,
            Some(first),
            "logging in",
            &[("secret", "REDACTED"), ("user", "ada")],
        );
        let apply = find(
            &spans,
            Some(authors),
            "apply",
            &[("object", "Secret traced/login"), ("outcome", "success")],
        );
        let request = find(
            &spans,
            Some(apply),
            "PATCH secrets",
            &[("http.response.status_code", "201")],
        );
        let parent = format!(
            "00-{}-{}-01",
            hex::encode(&first.trace_id),
            hex::encode(&request.span_id)
        );
        assert_eq!(
            seen.parents[&parent],
            "/api/v1/namespaces/traced/secrets/login"
        );
        let closed = find(
            &spans,
            Some(first),
            "gate",
            &[("object", "Deployment traced/web"), ("open", "false")],
        );
        let last = find(&spans, None, "pass", &[sound[1], ("outcome", "success")]);
        find(&spans, Some(last), "gate", &[("open", "true")]);
        assert!(![first, closed, last].into_iter().any(is_error));

        let failed = find(
            &spans,
            None,
            "pass",
            &[
                ("object", "traced/refused"),
                ("outcome", "error"),
                ("reason", "Refused"),
            ],
        );
        let apply = find(&spans, Some(failed), "apply", &[]);
        let request = find(
            &spans,
            Some(apply),
            "PATCH secrets",
            &[("http.response.status_code", "422")],
        );
        assert!([failed, apply, request].into_iter().all(is_error));
        // Watches and the Lease are in no trace.
        assert!(
            spans
                .iter()
                .all(|span| span.name == "pass" || !span.parent_span_id.is_empty())
        );
        Ok(())
    });
}

#[test]
fn passes_go_on_without_a_collector_and_nothing_is_sent_unasked() {
    run("untraced", async |rig| {
        let receiver = Receiver::start(rig).await?;
        // It accepts no connection, and so never answers.
        let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let silent = format!("http://{}", silent.local_addr()?);
        let endpoint = |url| ("OTEL_EXPORTER_OTLP_ENDPOINT", url);
        let works = async |value: &str, variables: &[(&str, &str)], said: &str| -> Outcome {
            let operator = receiver.operator(rig, variables);
            rig.put("a", [config_map("child", value)]).await?;
            rig.expect_reconciled("a").await;
            operator.wait_output(rig, said).await?;
            let log = operator.terminate().await;
            assert!(
                log.contains("pass{controller=\"script\" object=untraced/a}: applied"),
                "{log}"
            );
            assert!(
                !log.contains("ERROR") && (log.contains("traces") == (said != "leading")),
                "{log}"
            );
            Ok(())
        };
        let url = receiver.url.as_str();
        for (value, variables, said) in [
            (
                "unset",
                &[("OTEL_TRACES_EXPORTER", "otlp"), endpoint("")][..],
                "leading",
            ),
            (
                "disabled",
                &[endpoint(url), ("OTEL_SDK_DISABLED", "TRUE")],
                "leading",
            ),
            (
                "none",
                &[endpoint(url), ("OTEL_TRACES_EXPORTER", "none")],
                "leading",
            ),
            (
                "grpc",
                &[endpoint(url), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")],
                "only http/protobuf",
            ),
            (
                "bare",
                &[endpoint("127.0.0.1")],
                "OTEL_EXPORTER_OTLP_ENDPOINT is no URL",
            ),
        ] {
            works(value, variables, said).await?;
            let seen = receiver.seen.lock();
            assert!(
                seen.exports.is_empty() && seen.parents.is_empty(),
                "{value}"
            );
        }

        let at_once = [
            ("OTEL_BSP_SCHEDULE_DELAY", "1"),
            ("OTEL_BSP_MAX_QUEUE_SIZE", "1"),
        ];
        let hanging = [
            endpoint(&silent),
            at_once[0],
            at_once[1],
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
        ];
        let operator = receiver.operator(rig, &hanging);
        for value in ["1", "2", "3"] {
            rig.put("a", [config_map("child", value)]).await?;
            rig.expect_reconciled("a").await;
        }
        assert!(
            operator
                .terminate()
                .await
                .contains("the last spans were not sent")
        );
        let impatient = [
            endpoint(&silent),
            at_once[0],
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "50"),
        ];
        works("timeout", &impatient, "cannot send traces").await
    });
}
