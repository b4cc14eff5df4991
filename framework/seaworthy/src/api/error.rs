//! A call to the framework that failed, with the object and the step.

use super::text;

/// A call to the framework that failed. In a reconciler, `?` turns it into a [`Stop`](crate::Stop).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The API server refused a request, or could not be reached.
    #[error("cannot {verb} {object}: {}", cause(.error))]
    #[non_exhaustive]
    Request {
        /// What was asked, such as `apply`.
        verb: &'static str,
        /// The kind and key of the object.
        object: String,
        /// What the client reported.
        error: Box<kube::Error>,
    },
    /// An object does not fit its Rust type.
    #[error("cannot read {object}: {problem}")]
    #[non_exhaustive]
    Decode {
        /// The kind and key of the object.
        object: String,
        /// The field and what is wrong with it.
        problem: String,
    },
    /// A value cannot be written as JSON.
    #[error("cannot encode {object}")]
    #[non_exhaustive]
    Encode {
        /// What was being encoded.
        object: String,
        /// What serde reported.
        source: serde_json::Error,
    },
    /// The code uses something that it did not declare, so there is no cache and no permission for it.
    #[error("{object} is outside what was declared: add `{remedy}`")]
    #[non_exhaustive]
    Undeclared {
        /// The kind, and the key if there is one.
        object: String,
        /// The declaration that is missing.
        remedy: String,
    },
    /// The operator is limited to some namespaces, and this is not one of them or cannot be watched.
    #[error("the namespace {namespace} is not served: {problem}")]
    #[non_exhaustive]
    NotServed {
        /// Its name.
        namespace: String,
        /// Why not.
        problem: String,
    },
    /// A key has a namespace where its kind has none, or the other way round.
    #[error("cannot find {object}: {problem}")]
    #[non_exhaustive]
    Key {
        /// The kind and key of the object.
        object: String,
        /// What is wrong with the key.
        problem: &'static str,
    },
    /// The operator could not start, or one of its parts ended.
    #[error("cannot {step}: {problem}")]
    #[non_exhaustive]
    Run {
        /// What the operator was doing.
        step: String,
        /// Why it failed.
        problem: String,
    },
}

impl Error {
    /// Whether the API server answered 404.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the API server answered 409: the object exists already, or has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The HTTP status with which the API server refused the request.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Request { error, .. } => match &**error {
                kube::Error::Api(status) => Some(status.code),
                _ => None,
            },
            _ => None,
        }
    }

    /// The paths of the fields that the API server found invalid, such as `spec.ports[1].name`.
    pub(crate) fn invalid_fields(&self) -> Vec<&str> {
        self.causes()
            .into_iter()
            .map(|cause| cause.field.as_str())
            .collect()
    }

    pub(crate) fn causes(&self) -> Vec<&kube::core::response::StatusCause> {
        let Self::Request { error, .. } = self else {
            return Vec::new();
        };
        let kube::Error::Api(status) = &**error else {
            return Vec::new();
        };
        status
            .details
            .iter()
            .flat_map(|details| &details.causes)
            .collect()
    }

    pub(crate) fn run(step: impl Into<String>, problem: &dyn std::error::Error) -> Self {
        Self::Run {
            step: step.into(),
            problem: text::chain(problem),
        }
    }
}

/// The server's own sentence where there is one: kube adds a dump of the whole reply.
pub(crate) fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => text::chain(other),
    }
}
