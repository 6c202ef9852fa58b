//! The `reason` of a Kubernetes `Status`, for the filter's replies and Envoy's own.

/// The `reason` that goes with a status code.
pub fn reason(code: u16) -> &'static str {
    match code {
        301 => "",
        400 | 417 | 501 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        405 => "MethodNotAllowed",
        408 | 504 => "Timeout",
        413 | 414 | 431 => "RequestEntityTooLarge",
        415 => "UnsupportedMediaType",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        _ => "InternalError",
    }
}
