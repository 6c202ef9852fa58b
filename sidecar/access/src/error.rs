//! The failures of the API, each with its status code.

use crate::{
    limits::{MAX_CLUSTERS_PER_USER, MAX_STORED_PER_USER},
    state::Refusal,
};

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the gateway has not named the caller")]
    NoCaller,
    #[error("the access API has no such URL")]
    UnknownUrl,
    #[error("this URL takes only {0}")]
    Method(&'static str),
    #[error("a POST needs the content type application/json")]
    ContentType,
    #[error("the body is longer than {} KiB", .0 >> 10)]
    BodyTooLong(usize),
    #[error("cannot read the body: {0:.200}")]
    Body(String),
    #[error("there is no AccessRequest {0}")]
    NotFound(String),
    #[error("the gateway did not make the AccessRequest {0}, so it grants nothing; use `spokegate access request`")]
    Foreign(String),
    #[error(
        "one user has at most {MAX_STORED_PER_USER} requests, for {MAX_CLUSTERS_PER_USER} clusters in all, that are open \
         or have ended within the last hour; try later"
    )]
    Quota,
    #[error("you have too many calls to the access API in progress")]
    Busy,
    #[error("others keep changing this request; try again")]
    Contended,
    #[error("this replica of the gateway has not caught up with the hub's {0}; try again")]
    NotSynced(&'static str),
    #[error("the hub's API server does not answer; `spokegate access list` shows whether a change was made")]
    Timeout,
    #[error("the hub's API server has failed: {0}")]
    Kube(Box<kube::Error>),
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        Self::Kube(Box::new(error))
    }
}

impl ApiError {
    pub fn code(&self) -> u16 {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::Body(_) => 400,
            Self::NoCaller => 401,
            Self::Foreign(_) => 403,
            Self::UnknownUrl | Self::NotFound(_) => 404,
            Self::Method(_) => 405,
            Self::Contended => 409,
            Self::BodyTooLong(_) => 413,
            Self::ContentType => 415,
            Self::Quota | Self::Busy => 429,
            Self::NotSynced(_) | Self::Timeout | Self::Kube(_) => 503,
        }
    }
}
