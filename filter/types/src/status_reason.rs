//! The Kubernetes `Status` of each error that the gateway writes, and the `reason` for Envoy's own replies.

use serde::Serialize;

/// Begins each message of the gateway's own.
pub const MESSAGE_PREFIX: &str = "spokegate: ";

/// A `Status` that reports a failure.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailureStatus {
    kind: &'static str,
    api_version: &'static str,
    metadata: ListMeta,
    status: &'static str,
    message: String,
    reason: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Details>,
    code: u16,
}

#[derive(Debug, Serialize)]
struct ListMeta {}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    retry_after_seconds: u32,
}

impl FailureStatus {
    pub fn new(code: u16, message: &str) -> Self {
        Self {
            kind: "Status",
            api_version: "v1",
            metadata: ListMeta {},
            status: "Failure",
            message: [MESSAGE_PREFIX, message].concat(),
            reason: reason(code),
            details: (code == 429).then_some(Details { retry_after_seconds: 1 }),
            code,
        }
    }
}

/// The `reason` that goes with a status code.
pub fn reason(code: u16) -> &'static str {
    match code {
        301 => "",
        // kubectl prints only the `details` of the reason `Invalid`, so a 422 does not have it.
        400 | 417 | 422 | 501 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        405 => "MethodNotAllowed",
        406 => "NotAcceptable",
        408 | 504 => "Timeout",
        409 => "Conflict",
        410 => "Expired",
        413 | 414 | 431 => "RequestEntityTooLarge",
        415 => "UnsupportedMediaType",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        _ => "InternalError",
    }
}
