//! The tokens of a sign-in, and when to renew them.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// Lets a token reach the gateway before it expires there, with some clock skew.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(1);

/// It has no `Debug`, so that it cannot be printed.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    /// The claim `sub`.
    pub subject: String,
    pub id_token: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refresh_token: Option<String>,
    /// By this machine's clock, as is `renew_at`.
    pub expires_at: Timestamp,
    pub renew_at: Timestamp,
}

/// When a token that arrives `now` expires, and when to renew it. Its lifetime counts too, for a clock that is behind.
pub(super) fn deadlines(issued_at: Timestamp, expiry: Timestamp, now: Timestamp) -> (Timestamp, Timestamp) {
    let left = expiry.duration_since(now).min(expiry.duration_since(issued_at)).max(SignedDuration::ZERO);
    let expires_at = now + left;
    (expires_at, expires_at - RENEWAL_MARGIN.min(left / 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_before_it_expires_at_the_issuer() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for ([issued_at, expiry, now], [expires_at, renew_at]) in [
            ([1000, 4600, 1000], [4600, 4540]),
            ([1000, 1020, 1000], [1020, 1015]),
            ([1000, 4600, 0], [3600, 3540]),
            ([1000, 4600, 2000], [4600, 4540]),
            ([5000, 4600, 1000], [1000, 1000]),
        ] {
            assert_eq!(deadlines(at(issued_at), at(expiry), at(now)), (at(expires_at), at(renew_at)));
        }
    }
}
