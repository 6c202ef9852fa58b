//! Writes responses: a `Status`, a gathered body, or a streamed one.

use std::{future::Future, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, future::ready, stream};
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use spokegate_supervisor::spawn_isolated;
use spokegate_types::status_reason::{FailureStatus, MESSAGE_PREFIX};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::{
    failure::printable,
    quota::{Budget, Exhausted, Reservation},
};
use crate::{
    clusters::{Body, BoxError, GatewayError},
    reply::full,
};

pub const JSON: &str = "application/json";

/// A caller that reads nothing for this long loses its stream, and frees what it holds.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub code: StatusCode,
    pub message: String,
    pub warning: Option<String>,
}

impl Status {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), warning: None }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn expired(message: impl Into<String>) -> Self {
        Self::new(StatusCode::GONE, message)
    }

    pub fn busy() -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "too many fleet queries are open: end some, or try again")
    }

    pub fn with_warning(self, warning: Option<String>) -> Self {
        Self { warning, ..self }
    }

    pub fn json(&self) -> Value {
        json!(FailureStatus::new(self.code.as_u16(), &self.message))
    }

    pub fn into_response(self) -> Response<Body> {
        let mut response = ok(JSON, full(self.json().to_string()), self.warning);
        *response.status_mut() = self.code;
        if self.code == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl From<Exhausted> for Status {
    fn from(_: Exhausted) -> Self {
        Self::busy()
    }
}

impl From<GatewayError> for Status {
    fn from(error: GatewayError) -> Self {
        Self::new(error.code, error.message.strip_prefix(MESSAGE_PREFIX).unwrap_or(&error.message))
    }
}

pub fn ok(content_type: &'static str, body: Body, warning: Option<String>) -> Response<Body> {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let quoted = warning.map(|text| printable(&text, 4096).replace('\\', "\\\\").replace('"', "\\\""));
    headers.extend(quoted.and_then(|text| Some((header::WARNING, format!("299 - \"{text}\"").try_into().ok()?))));
    response
}

/// A body that counts against `budget` until the caller has read it.
pub fn gathered(mut bytes: Vec<u8>, budget: &Budget) -> Result<Body, Exhausted> {
    struct Counted {
        bytes: Vec<u8>,
        _memory: Reservation,
    }
    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    bytes.shrink_to_fit();
    Ok(full(Bytes::from_owner(Counted { _memory: budget.reserve(bytes.len())?, bytes })))
}

pub struct Output(mpsc::Sender<Bytes>);

impl Output {
    pub async fn send(&self, bytes: Vec<u8>) -> Result<(), BoxError> {
        self.0.send_timeout(bytes.into(), STALL_TIMEOUT).await.map_err(|_| "the caller has stopped reading".into())
    }
}

/// A body that `write` fills, in a task that ends with it. Unless `write` succeeds, the body ends with an error.
///
/// A task keeps reading from clusters while the caller is slow, so that no cluster is blamed for that time.
pub fn streamed<F>(write: impl FnOnce(Output) -> F) -> Body
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(2);
    let task = AbortOnDropHandle::new(spawn_isolated(write(Output(sender))));
    let end = stream::once(task).filter_map(|ended| ready(ended.unwrap_or_else(|panic| Err(panic.into())).err()));
    let frames = ReceiverStream::new(receiver).map(|bytes| Ok(Frame::data(bytes))).chain(end.map(Err));
    BodyExt::boxed(StreamBody::new(frames))
}

/// Appends `text` as a JSON string.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    // Neither a string nor a `Vec` can fail.
    _ = serde_json::to_writer(out, text);
}
