//! The responses that the fleet API writes itself, and bodies that hold something until they end.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use serde::Serialize;
use spokegate_types::status_reason::FailureStatus;

use crate::clusters::{Body, GatewayError};

pub fn error(code: StatusCode, message: impl Into<String>) -> GatewayError {
    GatewayError { code, message: message.into() }
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

pub fn json(value: &impl Serialize) -> Response<Body> {
    let mut response = Response::new(full(serde_json::to_vec(value).expect("its maps have only text keys")));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// As a Kubernetes `Status`.
pub fn failure(GatewayError { code, message }: GatewayError) -> Response<Body> {
    let mut response = json(&FailureStatus::new(code.as_u16(), &message));
    *response.status_mut() = code;
    if code == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

/// Drops `guard` with the body.
pub fn holding(body: Body, guard: impl Send + Sync + 'static) -> Body {
    body.map_err(move |error| {
        let _held = &guard;
        error
    })
    .boxed()
}
