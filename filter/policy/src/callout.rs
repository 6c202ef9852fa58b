//! Puts a question as an HTTP call, and reads the reply. Envoy adds our credential on the way, so
//! the filter never holds one.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use serde::Deserialize;
use serde_json::json;
use spokegate_types::{activity::ActivityReport, upstreams};

use crate::{
    identity::{Caller, Identity},
    lookup::{Answer, Question},
    oidc,
    status::Refusal,
};

/// Leaves time for the 503 to arrive within 5 s.
pub const TIMEOUT: Duration = Duration::from_secs(4);

/// A TokenReview has no field that tells a failed webhook or OIDC issuer from a rejection. These are
/// parts of the errors that Go's HTTP client and the API server's authenticators give for one.
const AUTHENTICATOR_FAILURES: &[&str] = &[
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

/// Parts of the errors of the ServiceAccount authenticator, whose rejection holds whatever else has failed.
const ACCOUNT_REJECTIONS: &[&str] =
    &["serviceaccounts \"", "pods \"", "has been invalidated", "has been deleted", "does not match claim"];

#[derive(Clone)]
pub struct Callout {
    pub upstream: &'static str,
    pub headers: Vec<(&'static str, String)>,
    pub body: Option<String>,
}

pub struct Reply<'a> {
    /// `None` if there was no reply at all.
    pub status: Option<u16>,
    pub body: &'a [u8],
}

/// How to read the reply to a callout.
pub(crate) enum Reading {
    TokenReview { audiences: Vec<String> },
    OwnKey { key_id: String },
    Certificate,
    ClusterToken,
    Refresh,
    Oidc { claimed: Result<(Identity, u64), String> },
    AccessReview,
}

impl Callout {
    fn new(upstream: &'static str, path: String, body: Option<String>) -> Self {
        let headers = vec![
            (":method", if body.is_some() { "POST" } else { "GET" }.into()),
            (":path", path),
            (":authority", "kubernetes.default.svc".into()),
            ("content-type", "application/json".into()),
            ("user-agent", "spokegate-filter".into()),
            // A review changes nothing, so it is safe to repeat on a connection that was just closed.
            ("x-envoy-retry-on", "reset,refused-stream".into()),
        ];
        Self { upstream, headers, body }
    }

    fn review(group: &str, kind: &str, spec: serde_json::Value) -> Self {
        let body = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "spec": spec});
        let path = format!("/apis/{group}/v1/{}s", kind.to_ascii_lowercase());
        Self::new(upstreams::REVIEWS, path, Some(body.to_string()))
    }

    pub(crate) fn activity(report: &ActivityReport) -> Option<Self> {
        Some(Self::new(upstreams::CALLERS, "/activity".into(), Some(serde_json::to_string(report).ok()?)))
    }

    pub(crate) fn of(question: &Question) -> (Self, Reading) {
        match *question {
            Question::Token { token, audiences } => {
                let spec = json!({"token": token.expose(), "audiences": audiences});
                let reading = Reading::TokenReview { audiences: audiences.into() };
                (Self::review("authentication.k8s.io", "TokenReview", spec), reading)
            }
            Question::OwnKey { key_id, .. } => (
                Self::new(upstreams::REVIEWS, "/openid/v1/jwks".into(), None),
                Reading::OwnKey { key_id: key_id.into() },
            ),
            Question::Certificate { certificate, at, .. } => {
                let path = at.map_or("/certificate".into(), |at| format!("/certificate?at={at}"));
                (Self::new(upstreams::CALLERS, path, Some(certificate.chain.to_string())), Reading::Certificate)
            }
            Question::ClusterToken { token, cluster, .. } => {
                let path = format!("/clusters/{cluster}/token");
                (Self::new(upstreams::CALLERS, path, Some(token.expose().into())), Reading::ClusterToken)
            }
            Question::Refresh { issuer, .. } => {
                let path = format!("/issuers/{issuer}/refresh");
                (Self::new(upstreams::CALLERS, path, Some(String::new())), Reading::Refresh)
            }
            Question::Oidc { issuer, rules, token, jwt } => {
                let mut callout = Self::new(upstreams::VERIFIER, upstreams::verifier_path(issuer), None);
                callout.headers.push(("authorization", format!("Bearer {}", token.expose())));
                (callout, Reading::Oidc { claimed: oidc::identify(rules, jwt) })
            }
            Question::Access { who, what } => {
                let spec = json!({
                    "user": who.username, "uid": who.uid, "groups": who.groups, "extra": who.extra,
                    "resourceAttributes": what,
                });
                (Self::review("authorization.k8s.io", "SubjectAccessReview", spec), Reading::AccessReview)
            }
        }
    }
}

#[derive(Deserialize)]
struct Review<T> {
    status: T,
}

#[derive(Deserialize)]
struct TokenStatus {
    #[serde(default)]
    authenticated: bool,
    user: Option<serde_json::Value>,
    #[serde(default)]
    audiences: Vec<String>,
    #[serde(default)]
    error: String,
}

#[derive(Deserialize)]
struct AccessStatus {
    allowed: bool,
}

#[derive(Deserialize)]
struct KeySet {
    #[serde(default)]
    keys: Vec<SigningKey>,
}

#[derive(Deserialize)]
struct SigningKey {
    #[serde(default)]
    kid: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subject {
    user: String,
    #[serde(default)]
    uid: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
    not_after: u64,
}

impl Reading {
    /// A reply that is not plainly a yes or a no is neither. `side` names whose API server was asked.
    pub(crate) fn answer(self, reply: &Reply, side: &str) -> Answer {
        let asked = match self {
            Self::Certificate | Self::ClusterToken => "the gateway's sidecar".into(),
            Self::Refresh => "the token's OIDC issuer".into(),
            Self::Oidc { .. } => "the gateway's OIDC verifier".into(),
            _ => format!("the {side}'s API server"),
        };
        self.read(reply).unwrap_or_else(|| {
            let advice = match reply.status {
                Some(code @ (401 | 403)) => format!("it refused Spokegate's own account with {code}; check its RBAC"),
                Some(code) => format!("status {code}; try again"),
                None => "no reply; try again".into(),
            };
            Answer::Unavailable(
                Refusal::new(503, format!("{asked} cannot be asked about this request: {advice}")).into(),
            )
        })
    }

    /// A TokenReview's reply echoes the token, so no part of it is ever shown.
    fn read(self, reply: &Reply) -> Option<Answer> {
        let verdict = |yes: bool| if yes { Answer::Yes } else { Answer::No("".into()) };
        let reason = || Answer::No(String::from_utf8_lossy(reply.body).chars().take(200).collect::<String>().into());
        Some(match (self, reply.status?) {
            (Self::TokenReview { audiences }, 200 | 201) => {
                let status = serde_json::from_slice::<Review<TokenStatus>>(reply.body).ok()?.status;
                // An authenticator that knows nothing of audiences may accept a token for any.
                let for_us = audiences.is_empty() || audiences.iter().any(|ours| status.audiences.contains(ours));
                let says = |texts: &[&str]| texts.iter().any(|text| status.error.contains(text));
                match (status.authenticated, for_us) {
                    (true, true) => known(serde_json::from_value(status.user?).ok()?, None),
                    (true, false) => {
                        refused(Refusal::new(401, "the token is for another audience; get one for the gateway"))
                    }
                    (false, _) if says(AUTHENTICATOR_FAILURES) && !says(ACCOUNT_REJECTIONS) => Answer::Inconclusive,
                    (false, _) => verdict(false),
                }
            }
            (Self::OwnKey { key_id }, 200) => {
                let keys = serde_json::from_slice::<KeySet>(reply.body).ok()?.keys;
                verdict(keys.iter().any(|key| key.kid == key_id))
            }
            // Some hubs publish no keys. The other checks of pass-through then stand alone.
            (Self::OwnKey { .. }, 403 | 404) | (Self::ClusterToken, 403) => verdict(false),
            (Self::ClusterToken, 204) => verdict(true),
            (Self::Certificate, 200) => {
                let Subject { user, uid, groups, extra, not_after } = serde_json::from_slice(reply.body).ok()?;
                known(Identity { username: user, uid, groups, extra }.authenticated(), Some(not_after))
            }
            (Self::Certificate, 403) | (Self::Oidc { .. }, 401 | 403) => reason(),
            // A no, so that made-up key ids count against the budget for strangers.
            (Self::Refresh, 204) => verdict(false),
            (Self::Oidc { claimed: Ok((identity, expiry)) }, 200) => known(identity, Some(expiry)),
            (Self::Oidc { claimed: Err(reason) }, 200) => Answer::No(reason.into()),
            (Self::AccessReview, 200 | 201) => {
                verdict(serde_json::from_slice::<Review<AccessStatus>>(reply.body).ok()?.status.allowed)
            }
            _ => return None,
        })
    }
}

fn known(identity: Identity, expiry: Option<u64>) -> Answer {
    Caller::new(identity, expiry).map_or_else(refused, |caller| Answer::Known(Rc::new(caller)))
}

fn refused(refusal: Refusal) -> Answer {
    Answer::Refused(refusal.into())
}
