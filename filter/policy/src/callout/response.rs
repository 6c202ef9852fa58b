//! Parses a callout's response into the result of its lookup.

use std::{collections::BTreeMap, rc::Rc};

use serde::Deserialize;

use crate::{
    identity::{Caller, UserInfo},
    lookup::LookupResult,
    oidc,
    status::Denial,
};

/// No field of a TokenReview tells a failed webhook or OIDC issuer from a rejected token. These are substrings of
/// `status.error` that Go's HTTP client and the API server's authenticators give for such a failure.
const AUTHENTICATOR_ERRORS: &[&str] = &[
    "Post \"",
    "Get \"",
    "context deadline exceeded",
    "an error on the server",
    "the server is currently unable",
    "the server has received too many requests",
    "the server was unable to return a response",
    "not initialized",
    "fetching keys",
];

/// Substrings of the ServiceAccount authenticator's errors. Its rejection is final, whatever else has failed.
const SERVICE_ACCOUNT_ERRORS: &[&str] =
    &["serviceaccounts \"", "pods \"", "has been invalidated", "has been deleted", "does not match claim"];

pub struct CalloutResponse<'a> {
    /// `None` if there was no response, as on a timeout or reset.
    pub status: Option<u16>,
    pub body: &'a [u8],
}

/// What is kept of a lookup to parse its callout's response.
pub(crate) enum ResponseParser {
    TokenReview { audiences: Vec<String> },
    HubSigningKey { key_id: String },
    ClientCert,
    ClusterToken,
    JwksRefresh,
    Oidc { claims: OidcClaims },
    SubjectAccessReview,
}

pub(crate) enum OidcClaims {
    Refused(oidc::ClaimError),
    Mapped {
        identity: UserInfo,
        expiry: u64,
    },
    /// The response has the user.
    Evaluated {
        expiry: u64,
    },
}

#[derive(Deserialize)]
struct Review<T> {
    status: T,
}

#[derive(Deserialize)]
struct TokenReviewStatus {
    #[serde(default)]
    authenticated: bool,
    user: Option<serde_json::Value>,
    #[serde(default)]
    audiences: Vec<String>,
    #[serde(default)]
    error: String,
}

#[derive(Deserialize)]
struct AccessReviewStatus {
    allowed: bool,
}

#[derive(Deserialize)]
struct Jwks {
    #[serde(default)]
    keys: Vec<Jwk>,
}

#[derive(Deserialize)]
struct Jwk {
    #[serde(default)]
    kid: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CertSubject {
    user: String,
    #[serde(default)]
    uid: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
    not_after: u64,
    ca: Option<Rc<str>>,
}

impl ResponseParser {
    /// An unexpected status or body gives `Unavailable`. `side` is "hub" or "managed cluster", for the message.
    pub(crate) fn parse(self, response: &CalloutResponse, side: &str) -> LookupResult {
        let server = match self {
            Self::ClientCert | Self::ClusterToken | Self::Oidc { .. } => "the gateway's sidecar".into(),
            Self::JwksRefresh => "the token's OIDC issuer".into(),
            _ => format!("the {side}'s API server"),
        };
        self.try_parse(response).unwrap_or_else(|| {
            let hint = match response.status {
                Some(code @ (401 | 403)) => format!("it refused Spokegate's own account with {code}; check its RBAC"),
                Some(code) => format!("status {code}; try again"),
                None => "no reply; try again".into(),
            };
            LookupResult::Unavailable(
                Denial::new(503, format!("the lookup for this request failed at {server}: {hint}")).into(),
            )
        })
    }

    /// A TokenReview's response echoes the token, so no part of it is ever shown.
    fn try_parse(self, response: &CalloutResponse) -> Option<LookupResult> {
        let yes_if = |yes: bool| if yes { LookupResult::Yes } else { LookupResult::No("".into()) };
        Some(match (self, response.status?) {
            (Self::TokenReview { audiences }, 200 | 201) => {
                let status = serde_json::from_slice::<Review<TokenReviewStatus>>(response.body).ok()?.status;
                // An authenticator that is not audience-aware may accept a token for any audience.
                let audience_ok = audiences.is_empty() || audiences.iter().any(|ours| status.audiences.contains(ours));
                let error_has = |texts: &[&str]| texts.iter().any(|text| status.error.contains(text));
                match (status.authenticated, audience_ok) {
                    (true, true) => authenticated(serde_json::from_value(status.user?).ok()?, None),
                    (true, false) => {
                        denied(Denial::new(401, "the token is for another audience; get one for the gateway"))
                    }
                    (false, _) if error_has(AUTHENTICATOR_ERRORS) && !error_has(SERVICE_ACCOUNT_ERRORS) => {
                        LookupResult::Inconclusive
                    }
                    (false, _) => yes_if(false),
                }
            }
            (Self::HubSigningKey { key_id }, 200) => {
                let keys = serde_json::from_slice::<Jwks>(response.body).ok()?.keys;
                yes_if(keys.iter().any(|key| key.kid == key_id))
            }
            // Some hubs publish no JWKS. Pass-through then relies on its other checks.
            (Self::HubSigningKey { .. }, 403 | 404) | (Self::ClusterToken, 403) => yes_if(false),
            (Self::ClusterToken, 204) => yes_if(true),
            (Self::ClientCert, 200) => {
                let CertSubject { user, uid, groups, extra, not_after, ca } =
                    serde_json::from_slice(response.body).ok()?;
                let identity = UserInfo { username: user, uid, groups, extra }.authenticated();
                let caller = Caller::new(identity, Some(not_after));
                caller.map_or_else(denied, |caller| LookupResult::Authenticated(Rc::new(caller.with_client_ca(ca))))
            }
            (Self::ClientCert, 403) => LookupResult::CertRefused(serde_json::from_slice(response.body).ok()?),
            // Cached as a negative entry, so that unknown `kid`s use the rate limit for unauthenticated clients.
            (Self::JwksRefresh, 204) => yes_if(false),
            (Self::Oidc { claims: OidcClaims::Mapped { identity, expiry } }, 204) => oidc_user(identity, expiry),
            (Self::Oidc { claims: OidcClaims::Refused(error) }, 204) => LookupResult::No(error.to_string().into()),
            (Self::Oidc { claims: OidcClaims::Evaluated { expiry } }, 200) => {
                oidc_user(serde_json::from_slice(response.body).ok()?, expiry)
            }
            (Self::Oidc { .. }, 422) => LookupResult::No(str::from_utf8(response.body).ok()?.into()),
            (Self::Oidc { .. }, 403) => LookupResult::No("no key of the issuer verifies its signature".into()),
            (Self::Oidc { .. }, 503) => {
                let message =
                    "the token's OIDC issuer has published no usable key; see the Events of the hub namespace";
                LookupResult::Unavailable(Denial::new(503, message).into())
            }
            (Self::SubjectAccessReview, 200 | 201) => {
                yes_if(serde_json::from_slice::<Review<AccessReviewStatus>>(response.body).ok()?.status.allowed)
            }
            _ => return None,
        })
    }
}

fn oidc_user(identity: UserInfo, expiry: u64) -> LookupResult {
    match oidc::finish(identity) {
        Ok(identity) => authenticated(identity, Some(expiry)),
        Err(error) => LookupResult::No(error.to_string().into()),
    }
}

fn authenticated(identity: UserInfo, expiry: Option<u64>) -> LookupResult {
    Caller::new(identity, expiry).map_or_else(denied, |caller| LookupResult::Authenticated(Rc::new(caller)))
}

fn denied(denial: Denial) -> LookupResult {
    LookupResult::Denied(denial.into())
}
