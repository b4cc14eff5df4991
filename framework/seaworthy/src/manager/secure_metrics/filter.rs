//! Asks the API server whose a token is, and whether that user may read `/metrics`.
//!
//! Anyone who reaches the port can make us ask. So answers are cached, and unknown tokens are
//! reviewed slowly, in a queue of their own where they cannot hold up a scraper that we know.

use std::collections::HashMap;
use std::time::Duration;

use http::HeaderMap;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, timeout};

use crate::api::text;
use crate::manager::probes::METRICS;

const ALLOWED_FOR: Duration = Duration::from_secs(60);
const REFUSED_FOR: Duration = Duration::from_secs(10);
const MAX_CACHED: usize = 1024;
/// Before each review of a token that was not allowed the last time.
const PAUSE: Duration = Duration::from_millis(100);
/// For the wait in the queue and both reviews. It is Prometheus's default for a whole scrape.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Tokens themselves are not kept.
type TokenDigest = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Decision {
    Allowed,
    Unauthenticated,
    Forbidden,
    /// The API server gave no answer.
    Unknown,
}

pub(super) struct Filter {
    client: kube::Client,
    /// With the time until which each holds.
    decisions: Mutex<HashMap<TokenDigest, (Decision, Instant)>>,
    known_queue: tokio::sync::Mutex<()>,
    unknown_queue: tokio::sync::Mutex<()>,
}

impl Filter {
    pub(super) fn new(client: kube::Client) -> Self {
        Self {
            client,
            decisions: Mutex::default(),
            known_queue: tokio::sync::Mutex::default(),
            unknown_queue: tokio::sync::Mutex::default(),
        }
    }

    pub(super) async fn decide(&self, headers: &HeaderMap) -> Decision {
        let Some(token) = bearer_token(headers) else {
            return Decision::Unauthenticated;
        };
        let problem = match timeout(TIMEOUT, self.cached_or_reviewed(token)).await {
            Ok(Ok(decision)) => return decision,
            Ok(Err(error)) => text::chain(&error),
            Err(_) => format!("no answer within {TIMEOUT:?}"),
        };
        tracing::warn!(problem, "cannot review a token for /metrics");
        Decision::Unknown
    }

    async fn cached_or_reviewed(&self, token: &str) -> kube::Result<Decision> {
        let digest: TokenDigest = Sha256::digest(token).into();
        let last = || self.decisions.lock().get(&digest).copied();
        let current = || last().filter(|(_, until)| Instant::now() < *until);
        if let Some((decision, _)) = current() {
            return Ok(decision);
        }
        let is_known = matches!(last(), Some((Decision::Allowed, _)));
        let _turn = if is_known {
            self.known_queue.lock().await
        } else {
            self.unknown_queue.lock().await
        };
        // A request ahead in the queue may have had the same token.
        if let Some((decision, _)) = current() {
            return Ok(decision);
        }
        if !is_known {
            sleep(PAUSE).await;
        }
        let decision = self.review(token).await?;
        remember(&mut self.decisions.lock(), digest, decision);
        Ok(decision)
    }

    async fn review(&self, token: &str) -> kube::Result<Decision> {
        let spec = json!({"token": token});
        let identity = self
            .ask("authentication.k8s.io/v1", "TokenReview", spec)
            .await?;
        if identity["authenticated"] != true {
            return Ok(Decision::Unauthenticated);
        }
        let user = &identity["user"];
        let spec = json!({
            "user": user["username"],
            "uid": user["uid"],
            "groups": user["groups"],
            "extra": user["extra"],
            "nonResourceAttributes": {"verb": "get", "path": METRICS},
        });
        let access = self
            .ask("authorization.k8s.io/v1", "SubjectAccessReview", spec)
            .await?;
        Ok(if access["allowed"] == true {
            Decision::Allowed
        } else {
            Decision::Forbidden
        })
    }

    /// Creates a review, and returns its status.
    async fn ask(&self, api_version: &str, kind: &str, spec: Value) -> kube::Result<Value> {
        let review = json!({"apiVersion": api_version, "kind": kind, "spec": spec});
        let request = http::Request::post(format!("/apis/{api_version}/{}s", kind.to_lowercase()))
            .header(CONTENT_TYPE, "application/json")
            .body(review.to_string().into_bytes())
            .map_err(kube::Error::HttpError)?;
        let mut answer: Value = self.client.request(request).await?;
        Ok(answer["status"].take())
    }
}

/// Refused tokens never displace allowed ones.
fn remember(
    decisions: &mut HashMap<TokenDigest, (Decision, Instant)>,
    digest: TokenDigest,
    decision: Decision,
) {
    let now = Instant::now();
    if decisions.len() >= MAX_CACHED {
        decisions.retain(|_, (cached, _)| *cached == Decision::Allowed);
    }
    if decisions.len() >= MAX_CACHED {
        decisions.retain(|_, (_, until)| now < *until);
    }
    let lifetime = match decision {
        Decision::Allowed => ALLOWED_FOR,
        _ => REFUSED_FOR,
    };
    if decisions.len() < MAX_CACHED {
        decisions.insert(digest, (decision, now + lifetime));
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let token = token.trim();
    (scheme.eq_ignore_ascii_case("bearer") && !token.is_empty()).then_some(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_bounded_and_keeps_an_allowed_token_among_many_refused_ones() {
        let digest = |number: usize| Sha256::digest(number.to_string()).into();
        let mut decisions = HashMap::new();
        remember(&mut decisions, digest(0), Decision::Allowed);
        for decision in [Decision::Unauthenticated, Decision::Allowed] {
            for number in 1..3 * MAX_CACHED {
                remember(&mut decisions, digest(number), decision);
                assert!(decisions.len() <= MAX_CACHED);
            }
            assert_eq!(decisions[&digest(0)].0, Decision::Allowed);
        }
    }
}
