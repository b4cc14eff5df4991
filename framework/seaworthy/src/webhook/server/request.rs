//! One HTTP request: reads a bounded body, calls the handler, and answers.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Response, StatusCode};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Server;

/// A body of up to this size is read even while large ones fill the shared buffer.
const SMALL_BODY_BYTES: usize = 128 << 10;

/// For the body of a conversion. It is how long the API server waits for the answer.
const CONVERSION_TIMEOUT: Duration = Duration::from_secs(30);

type Refusal = (StatusCode, String);

pub(super) async fn answer(server: &Server, request: hyper::Request<Incoming>) -> Response<String> {
    if let Some(respond) = &server.pages {
        return respond(request.into_parts().0).await;
    }
    let (status, content_type, body) = match review(server, request).await {
        Ok(review) => (StatusCode::OK, "application/json", review),
        Err((status, reason)) => {
            tracing::debug!(%status, reason, "refused a request");
            (status, "text/plain; charset=utf-8", reason + "\n")
        }
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    // While draining, this moves the API server's pooled connections to other replicas.
    if status != StatusCode::OK || server.draining.is_cancelled() {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn review(server: &Server, request: hyper::Request<Incoming>) -> Result<String, Refusal> {
    if request.method() != Method::POST {
        let reason = "POST an AdmissionReview".to_owned();
        return Err((StatusCode::METHOD_NOT_ALLOWED, reason));
    }
    let (head, body) = request.into_parts();
    let limits = &server.limits;
    let path = head.uri.path().to_owned();
    let (time, limit, buffers) = if server.conversion_paths.contains(&path) {
        let buffers = &server.conversion_buffers;
        (CONVERSION_TIMEOUT, limits.conversion_bytes, buffers)
    } else {
        (limits.step, limits.body_bytes, &server.buffers)
    };
    let Ok(read) = timeout(time, read(body, limit, buffers)).await else {
        let reason = format!("the request's body took more than {time:?}");
        return Err((StatusCode::REQUEST_TIMEOUT, reason));
    };
    let (body, _reserved) = read?;
    let answer = if body.len() < limits.inline_bytes {
        (server.handler)(&path, &body)
    } else {
        // The runtime's threads must go on serving others while a handler waits, or reads a huge
        // object.
        let handler = Arc::clone(&server.handler);
        spawn_blocking(move || handler(&path, &body))
            .await
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
    };
    answer.map_err(|reason| (StatusCode::BAD_REQUEST, reason))
}

/// The body, and its share of the buffer for large ones.
async fn read(
    mut body: Incoming,
    limit: usize,
    buffers: &Semaphore,
) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
    let too_large = || {
        let reason = format!("the request is over the limit of {} MiB", limit >> 20);
        (StatusCode::PAYLOAD_TOO_LARGE, reason)
    };
    let reserve = |count: usize| {
        buffers.try_acquire_many(count as u32).map_err(|_| {
            let reason = "too many large requests at once".to_owned();
            (StatusCode::SERVICE_UNAVAILABLE, reason)
        })
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let mut reserved = reserve(0)?;
    // Asking for a frame past the last would cost the task another turn, and arm the timeout's
    // timer.
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let Some(data) = frame.data_ref() else {
            continue;
        };
        bytes.extend_from_slice(data);
        if bytes.len() > limit {
            return Err(too_large());
        }
        if bytes.len() > SMALL_BODY_BYTES {
            reserved.merge(reserve(data.len())?);
        }
    }
    Ok((bytes, reserved))
}
