//! A request as the proxy sees it, and the choice of those that a fault hits.

use std::{fmt, sync::Arc, time::SystemTime};

use hyper::Method;

use super::ApiFault;
use crate::admin::audit::slashed;

/// One request that reached a [`Proxy`](super::Proxy). A field that does not apply is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The name of the pod that sent it.
    pub pod: String,
    /// `get`, `list`, `watch`, `create`, `update`, `patch` (an apply too) or `delete`.
    pub verb: &'static str,
    /// Such as `v1` or `apps/v1`.
    pub api_version: String,
    /// The plural name, such as `deployments`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name, which a `create` does not show.
    pub name: String,
    /// What follows the `?`, still encoded.
    pub query: String,
    /// When the proxy received it.
    pub received: SystemTime,
    /// The fault that hit it.
    pub fault: Option<ApiFault>,
    /// The same for two requests with the same body.
    pub(crate) body_hash: u64,
}

impl Request {
    pub(super) fn parse(pod: &str, method: &Method, path: &str, query: &str) -> Self {
        let segments: Vec<_> = path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        let (api_version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => (String::new(), &[][..]),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let is_watch = |pair| matches!(pair, "watch=true" | "watch=1");
        let verb = match *method {
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ if query.split('&').any(is_watch) => "watch",
            _ if rest.len() == 1 => "list",
            _ => "get",
        };
        let segment = |index: usize| rest.get(index).copied().unwrap_or("").to_owned();
        Self {
            pod: pod.into(),
            verb,
            api_version,
            resource: segment(0),
            name: segment(1),
            subresource: segment(2),
            namespace: namespace.into(),
            query: query.into(),
            received: SystemTime::now(),
            fault: None,
            body_hash: 0,
        }
    }

    /// Whether it is a list that any API server may answer from its cache, however old.
    pub(crate) fn accepts_stale_list(&self) -> bool {
        self.verb == "list"
            && self
                .query
                .split('&')
                .any(|pair| pair == "resourceVersion=0")
    }

    /// Whether it is one of [`Requests::writes`].
    pub fn is_write(&self) -> bool {
        Requests::writes().include(self)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = slashed(&self.resource, &self.subresource);
        let object = slashed(&self.namespace, &self.name);
        f.write_str(format!("{} {resource} {object}", self.verb).trim_end())
    }
}

/// The requests that an [`ApiFault`] hits.
///
/// ```
/// # use seaworthy_testkit::Requests;
/// let third_status_write = Requests::writes().of("webapps/status").skip(2).times(1);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Requests {
    verbs: Verbs,
    resource: Option<String>,
    pod: Option<String>,
    query: String,
    skip: usize,
    every: usize,
    times: usize,
    filter: Option<Filter>,
}

#[derive(Clone)]
struct Filter(Arc<dyn Fn(&Request) -> bool + Send + Sync>);

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Filter")
    }
}

#[derive(Clone, Copy, Debug)]
enum Verbs {
    All,
    Reads,
    Lists,
    Watches,
    Writes,
}

impl Requests {
    /// Every request.
    pub fn all() -> Self {
        Self::new(Verbs::All)
    }

    /// Gets, lists and watches. Those of Leases and Events count only if [`of`](Self::of) names
    /// them.
    pub fn reads() -> Self {
        Self::new(Verbs::Reads)
    }

    /// Lists, each page being one request. Those of Leases and Events count only if
    /// [`of`](Self::of) names them.
    pub fn lists() -> Self {
        Self::new(Verbs::Lists)
    }

    /// Watches. Those of Leases and Events count only if [`of`](Self::of) names them.
    pub fn watches() -> Self {
        Self::new(Verbs::Watches)
    }

    /// Writes. Those of Leases and Events count only if [`of`](Self::of) names them.
    pub fn writes() -> Self {
        Self::new(Verbs::Writes)
    }

    /// Only those for a resource and its subresources, such as `pods`, or for one, such as
    /// `pods/eviction`.
    pub fn of(mut self, resource: impl Into<String>) -> Self {
        self.resource = Some(resource.into());
        self
    }

    /// Only those of the pod with this name.
    pub fn from_pod(mut self, name: impl Into<String>) -> Self {
        self.pod = Some(name.into());
        self
    }

    /// Only those whose query has this text, such as a part of a label selector.
    pub fn with_query(mut self, text: impl Into<String>) -> Self {
        self.query = text.into();
        self
    }

    /// Spares the first `count`.
    pub fn skip(mut self, count: usize) -> Self {
        self.skip = count;
        self
    }

    /// Hits only the last of each `count` that come.
    pub fn every(mut self, count: usize) -> Self {
        self.every = count.max(1);
        self
    }

    /// Spares all that come after `count` were hit.
    pub fn times(mut self, count: usize) -> Self {
        self.times = count;
        self
    }

    /// Only those that `accepts`, which is asked last, and once for each write.
    pub(crate) fn filtered(
        mut self,
        accepts: impl Fn(&Request) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.filter = Some(Filter(Arc::new(accepts)));
        self
    }

    fn new(verbs: Verbs) -> Self {
        Self {
            verbs,
            resource: None,
            pod: None,
            query: String::new(),
            skip: 0,
            every: 1,
            times: usize::MAX,
            filter: None,
        }
    }

    /// Whether the request of this sort with this number, from 1, is hit.
    pub(super) fn hits_number(&self, number: usize) -> bool {
        let counted = number.saturating_sub(self.skip);
        counted.is_multiple_of(self.every) && (1..=self.times).contains(&(counted / self.every))
    }

    /// Whether `request` is of this sort, whatever its number.
    pub(crate) fn include(&self, request: &Request) -> bool {
        let reads = matches!(request.verb, "get" | "list" | "watch");
        let of_verb = match self.verbs {
            Verbs::All => true,
            Verbs::Reads => reads,
            Verbs::Lists => request.verb == "list",
            Verbs::Watches => request.verb == "watch",
            Verbs::Writes => !reads,
        };
        let of_resource = match self.resource.as_deref() {
            Some(name) => match name.split_once('/') {
                Some(both) => both == (&*request.resource, &*request.subresource),
                None => name == request.resource,
            },
            // Leases and Events are written on timers, so if they counted, no write would have a
            // fixed number.
            None => {
                matches!(self.verbs, Verbs::All)
                    || !matches!(&*request.resource, "leases" | "events")
            }
        };
        let of_pod = self.pod.as_ref().is_none_or(|pod| *pod == request.pod);
        let passes = || self.filter.as_ref().is_none_or(|filter| filter.0(request));
        of_verb && of_resource && of_pod && request.query.contains(&self.query) && passes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_named_by_its_method_and_address() {
        for (method, path, query, expected) in [
            (Method::GET, "/api/v1/pods", "limit=500", "list pods"),
            (
                Method::GET,
                "/apis/apps/v1/namespaces/a/deployments",
                "&watch=true",
                "watch deployments a",
            ),
            (Method::GET, "/api/v1/namespaces/a", "", "get namespaces a"),
            (
                Method::PUT,
                "/api/v1/namespaces/a/status",
                "",
                "update namespaces/status a",
            ),
            (
                Method::POST,
                "/api/v1/namespaces/a/pods/b/eviction",
                "",
                "create pods/eviction a/b",
            ),
            (Method::GET, "/version", "", "get"),
        ] {
            assert_eq!(
                Request::parse("", &method, path, query).to_string(),
                expected
            );
        }
    }

    #[test]
    fn leases_are_writes_only_by_name() {
        let lease = Request::parse(
            "p",
            &Method::PUT,
            "/apis/coordination.k8s.io/v1/namespaces/a/leases/b",
            "",
        );
        assert!(!lease.is_write() && Requests::writes().of("leases").include(&lease));
        assert!(Requests::all().from_pod("p").include(&lease));
        assert!(!Requests::all().from_pod("q").include(&lease));
        assert!(!Requests::all().of("leases/status").include(&lease));
    }
}
