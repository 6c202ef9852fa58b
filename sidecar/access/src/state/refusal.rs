//! Why a request cannot be made or changed.

use spokegate_api::access::{DurationError, MAX_NAMED_CLUSTERS, MAX_REQUEST_CLUSTERS, MAX_TEXT_CHARS, RequestState};

/// Callers' text is quoted with escapes.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "your name cannot be recorded: it is empty, too long or has a control character, or nothing vouches for it"
    )]
    UnusableName,
    #[error("a request needs a reason")]
    NoReason,
    #[error("the {0} is longer than {MAX_TEXT_CHARS} characters")]
    TooLong(&'static str),
    #[error(transparent)]
    Duration(#[from] DurationError),
    #[error("a request names at most {MAX_NAMED_CLUSTERS} clusters, and covers at most {MAX_REQUEST_CLUSTERS}")]
    TooManyClusters,
    #[error("no AccessPolicy {0:?} has you as a subject; `spokegate access policies` lists yours")]
    NoPolicy(String),
    #[error("the policy {0} is standing, so its subjects need no request")]
    Standing(String),
    #[error("the policy {0} is invalid, and takes no requests; its admin can see why in its status")]
    InvalidPolicy(String),
    #[error("the policy {policy} allows at most {max}")]
    ExceedsMaximum { policy: String, max: String },
    #[error("the policy {policy} selects no cluster {cluster:?}")]
    NotSelected { policy: String, cluster: String },
    #[error("the policy {0} selects none of the clusters now")]
    NoClusters(String),
    #[error("you cannot approve or deny your own request; to withdraw it, revoke it")]
    OwnRequest,
    #[error("you are not an approver of this request's policy")]
    NotApprover,
    #[error("a ServiceAccount is an approver only if the policy names it in approvers.users")]
    UnnamedServiceAccount,
    #[error(
        "another issuer or CA vouches for you than for the requester; sign in as the requester does, or have the policy \
         name you in approvers.users"
    )]
    OtherAuthority,
    #[error("this request is for its requester and approvers; others need the verb {0} on accessrequests.spokegate.io")]
    NotParty(&'static str),
    #[error("you have approved this request already")]
    ApprovedTwice,
    #[error("this request is approved already; to end it, revoke it")]
    NotPending,
    #[error("this request has ended, as {state:?}: {message:?}")]
    Ended { state: RequestState, message: String },
}

impl Refusal {
    pub fn code(&self) -> u16 {
        match self {
            Self::NoReason | Self::TooLong(_) | Self::Duration(_) | Self::TooManyClusters | Self::Standing(_) => 400,
            Self::UnusableName
            | Self::NoPolicy(_)
            | Self::ExceedsMaximum { .. }
            | Self::NotSelected { .. }
            | Self::OwnRequest
            | Self::NotApprover
            | Self::UnnamedServiceAccount
            | Self::OtherAuthority
            | Self::NotParty(_) => 403,
            Self::InvalidPolicy(_)
            | Self::NoClusters(_)
            | Self::ApprovedTwice
            | Self::NotPending
            | Self::Ended { .. } => 409,
        }
    }
}

pub fn check_length(field: &'static str, text: &str) -> Result<(), Refusal> {
    if text.chars().count() > MAX_TEXT_CHARS { Err(Refusal::TooLong(field)) } else { Ok(()) }
}
