//! The test kit's check as a command, for an operator in any language.

use std::{io::Write, path::PathBuf, process::ExitCode, time::Duration};

use clap::Parser;
use seaworthy_testkit::{Check, Error, Property, Seeds};
use tokio::signal::unix::{SignalKind, signal};

/// Tests a Kubernetes operator on a local control plane, with no assertion from its author
///
/// It changes a sample resource, crashes the operator, deletes children, restores a backup and
/// takes a node away. The exit code is 0 if the operator passes, 1 if it fails, and 2 if it cannot
/// be checked.
#[derive(Parser)]
#[command(version)]
struct Command {
    /// The operator: a program or a script, which finds its cluster in KUBECONFIG
    binary: PathBuf,
    /// A resource that the operator can make ready, and any objects that it needs
    #[arg(long, value_name = "FILE")]
    sample: PathBuf,
    /// A file or folder with the definitions, RBAC and Deployment, or - [default: what `BINARY
    /// manifests` prints]
    #[arg(long, short = 'f', value_name = "FILE")]
    manifests: Vec<PathBuf>,
    /// Such as 0..50 or 7,12. SEAWORTHY_SEEDS outranks it [default: enough to try each field, up to
    /// 0..9]
    #[arg(long, value_name = "LIST")]
    seeds: Option<Seeds>,
    /// How long the operator may do nothing while something is left to do [default: 70]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..=86_400))]
    patience: Option<u32>,
    /// Leave out properties: settles, same-state, recovery, crash, missed-events, stale-cache,
    /// restore, deleted-child, no-node, claims, cleanup
    #[arg(long, value_name = "PROPERTY", value_delimiter = ',')]
    skip: Vec<Property>,
    /// Leave a field of every object out of the comparisons, such as /data/history
    #[arg(long, value_name = "POINTER")]
    ignore: Vec<String>,
    /// Children that the operator keeps on purpose, such as configmaps or configmaps/NAME
    #[arg(long, value_name = "CHILDREN")]
    retains: Vec<String>,
    /// The binary's arguments, in place of the Deployment's
    #[arg(last = true)]
    args: Vec<String>,
}

impl Command {
    fn check(self) -> Check {
        let mut check = Check::of_files(&self.binary, &self.sample, &self.manifests);
        if let Some(seeds) = self.seeds {
            check = check.seeds(seeds);
        }
        if let Some(seconds) = self.patience {
            check = check.patience(Duration::from_secs(seconds.into()));
        }
        if !self.args.is_empty() {
            check = check.args(self.args);
        }
        check = self.skip.into_iter().fold(check, Check::skip);
        check = self.ignore.into_iter().fold(check, Check::ignore);
        self.retains.into_iter().fold(check, Check::retains)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let check = Command::parse().check();
    let filter =
        std::env::var("RUST_LOG").unwrap_or_else(|_| "seaworthy_testkit::check=info".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_target(false)
        .with_level(false)
        .init();
    // Dropping the check ends its processes before this one.
    let result = tokio::select! {
        result = check.run() => result,
        () = interrupted() => return ExitCode::from(130),
    };
    let (text, code) = match result {
        Ok(checked) => (checked.to_string(), 0),
        Err(Error::Check { report, seed, .. }) => (
            format!(
                "{report}\n\nTo repeat it: SEAWORTHY_SEEDS={seed} {}",
                command_line()
            ),
            1,
        ),
        Err(error) => {
            eprintln!("error: {error:?}");
            return ExitCode::from(2);
        }
    };
    // The exit code has the verdict even if nobody reads this.
    let _ = writeln!(std::io::stdout(), "{text}");
    ExitCode::from(code)
}

async fn interrupted() {
    match signal(SignalKind::terminate()) {
        Ok(mut terminate) => tokio::select! {
            _ = terminate.recv() => {}
            Ok(()) = tokio::signal::ctrl_c() => {}
        },
        Err(_) => std::future::pending().await,
    }
}

/// This command, as a shell would take it.
fn command_line() -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-=,:".contains(&byte);
    let quoted = |word: std::ffi::OsString| {
        let word = word.to_string_lossy();
        match !word.is_empty() && word.bytes().all(is_plain) {
            true => word.into_owned(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        }
    };
    std::env::args_os()
        .map(quoted)
        .collect::<Vec<_>>()
        .join(" ")
}
