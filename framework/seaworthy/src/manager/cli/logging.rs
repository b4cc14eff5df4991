//! The log of a process, in which no name or message can forge a line or command a terminal.

use std::fmt;
use std::io::IsTerminal;

use clap::ValueEnum;
use seaworthy_printable::{JsonWriter, escape};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, Registry};

use super::traces::{self, Traces};
use crate::api::Install;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum LogFormat {
    Plain,
    Json,
}

/// Starts the log, and the traces if they are asked for. The operator runs without those rather
/// than not at all.
pub(super) fn start(format: LogFormat, install: &Install) -> Option<Traces> {
    // kube logs each failed request, and the framework logs the outage once.
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| "info,kube_runtime=off,kube_client=off".into());
    let registry = tracing_subscriber::registry();
    let problem = match traces::are_wanted()
        .then(|| Traces::new(install))
        .transpose()
    {
        Ok(Some(traces)) => {
            // The filter is the log's alone, so it takes no span from the traces.
            let both = registry
                .with(log(format).with_filter(filter))
                .with(traces.layer());
            if both.try_init().is_ok() {
                return Some(traces);
            }
            Some("the program has set up `tracing` itself".to_owned())
        }
        other => {
            // The author may have set up logging already.
            let _ = registry.with(log(format)).with(filter).try_init();
            other.err()
        }
    };
    if let Some(problem) = problem {
        tracing::warn!(problem, "an OTLP endpoint is set, but no traces are sent");
    }
    None
}

fn log(format: LogFormat) -> Box<dyn Layer<Registry> + Send + Sync> {
    let log = tracing_subscriber::fmt::layer().with_target(false);
    match format {
        LogFormat::Plain => log
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .fmt_fields(EscapedFields)
            .boxed(),
        LogFormat::Json => log
            .with_writer(|| JsonWriter(std::io::stderr()))
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    }
}

struct EscapedFields;

impl<'writer> FormatFields<'writer> for EscapedFields {
    fn format_fields<R: RecordFields>(
        &self,
        mut writer: Writer<'writer>,
        fields: R,
    ) -> fmt::Result {
        let mut text = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut text), fields)?;
        writer.write_str(&escape(&text))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn the_fields_of_events_and_spans_are_escaped() {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let logs = tracing_subscriber::fmt()
            .with_ansi(false)
            .fmt_fields(EscapedFields);
        tracing::subscriber::with_default(
            logs.with_writer(std::sync::Mutex::new(writer)).finish(),
            || {
                let name = "a\u{202e}b\n日本";
                let _pass = tracing::info_span!("pass", object = %name).entered();
                tracing::info!(%name, "saw {name}");
            },
        );
        let mut line = [0; 1024];
        let length = reader.read(&mut line).unwrap();
        let line = str::from_utf8(&line[..length]).unwrap();
        assert_eq!(line.matches(r"a\u{202e}b\n日本").count(), 3, "{line}");
    }
}
