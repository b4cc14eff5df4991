//! What can go wrong, with the step and the object named.

use std::{
    fmt, io,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use crate::Property;

/// The result of the kit's calls.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A failure of the kit. `Debug` is what a failing test shows: the message, and any explanation.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a program could not be used.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file or program.
        path: PathBuf,
        /// The system's answer.
        cause: io::Error,
    },
    /// A request to the API server failed.
    #[error("cannot {action}: {}", describe(cause))]
    #[non_exhaustive]
    Api {
        /// What was tried, and on which object.
        action: String,
        /// The client's error.
        cause: Box<kube::Error>,
    },
    /// A wait reached its deadline.
    #[error("waited {} s for {what}; last saw: {last_seen}", after.as_secs())]
    #[non_exhaustive]
    Timeout {
        /// What was awaited.
        what: String,
        /// How long.
        after: Duration,
        /// The state at the last look.
        last_seen: String,
        /// What [`Admin::explain`](crate::Admin::explain) said then.
        explanation: String,
    },
    /// A process ended that should have gone on running.
    #[error("{name} ended ({status}); read {}, which ends:\n{tail}", log.display())]
    #[non_exhaustive]
    Exited {
        /// The program.
        name: String,
        /// How it ended.
        status: ExitStatus,
        /// Its log.
        log: PathBuf,
        /// The last lines of that log.
        tail: String,
    },
    /// A user wrote who should have been quiet.
    #[error("{who} is not quiet: {writes}")]
    #[non_exhaustive]
    NotQuiet {
        /// The user, as it was asked for.
        who: String,
        /// The writes, summed up.
        writes: String,
        /// What [`Admin::explain`](crate::Admin::explain) said then.
        explanation: String,
    },
    /// A trial of a sweep failed, or ended in another state than the one without faults.
    #[error("trial {trial} failed{faults}\n{cause}")]
    #[non_exhaustive]
    Sweep {
        /// Its name, and how to repeat it.
        trial: String,
        /// The requests that were hit, a line for each.
        faults: String,
        /// What went wrong.
        cause: Box<Error>,
    },
    /// An operator failed a [`Check`](crate::Check).
    #[error("{report}\n\nTo repeat it: {repeat}")]
    #[non_exhaustive]
    Check {
        /// The property that does not hold.
        property: Property,
        /// The seed that shows it.
        seed: u64,
        /// The shortest sequence that shows it, and what is wrong at its end.
        report: String,
        /// The command that runs that seed of this test.
        repeat: String,
    },
    /// The control plane's programs could not be fetched, compiled or found.
    #[error("{0}")]
    Binaries(String),
    /// An argument, a manifest or a folder is not what it must be, or the cluster cannot be run
    /// here.
    #[error("{0}")]
    Invalid(String),
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}{}", self.explanation())
    }
}

impl Error {
    fn explanation(&self) -> &str {
        match self {
            Self::Timeout { explanation, .. } | Self::NotQuiet { explanation, .. } => explanation,
            Self::Sweep { cause, .. } => cause.explanation(),
            _ => "",
        }
    }
}

/// Lets a test use `?` on its own requests.
impl From<kube::Error> for Error {
    fn from(cause: kube::Error) -> Self {
        Self::Api {
            action: "complete a request".into(),
            cause: Box::new(cause),
        }
    }
}

pub(crate) trait IoContext<T> {
    fn cannot(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn cannot(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io {
            action,
            path: path.as_ref().to_owned(),
            cause,
        })
    }
}

pub(crate) trait ApiContext<T> {
    fn cannot(self, action: impl Into<String>) -> Result<T>;
}

impl<T> ApiContext<T> for kube::Result<T> {
    fn cannot(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|cause| Error::Api {
            action: action.into(),
            cause: Box::new(cause),
        })
    }
}

/// The API server's own sentence, or else the chain of causes.
pub(crate) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} ({})", status.message, status.code),
        other => with_causes(other),
    }
}

pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |error| error.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// For a request whose object may be gone, and whose reply is not needed.
pub(crate) fn ignore_not_found<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(error) if code(&error) != Some(404) => Err(error),
        _ => Ok(()),
    }
}

/// The HTTP status of a refused request.
pub(crate) fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}
