//! The HTTP request of each callout.

use std::time::Duration;

use serde_json::json;
use spokegate_types::{activity::ActivityReport, stream_report::StreamReport, upstreams};

use super::response::{OidcClaims, ResponseParser};
use crate::{jwt::UnverifiedJwt, lookup::Lookup, oidc};

/// Leaves time for the 503 to arrive within 5 s.
pub const TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Callout {
    pub upstream: &'static str,
    pub headers: Vec<(&'static str, String)>,
    pub body: Option<String>,
}

impl Callout {
    fn new(upstream: &'static str, path: String, body: Option<String>) -> Self {
        let headers = vec![
            (":method", if body.is_some() { "POST" } else { "GET" }.into()),
            (":path", path),
            (":authority", "kubernetes.default.svc".into()),
            ("content-type", "application/json".into()),
            ("user-agent", "spokegate-filter".into()),
            // Callouts are idempotent, so it is safe to retry on a connection that was just closed.
            ("x-envoy-retry-on", "reset,refused-stream".into()),
        ];
        Self { upstream, headers, body }
    }

    fn review(group: &str, kind: &str, spec: serde_json::Value) -> Self {
        let body = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "spec": spec});
        let path = format!("/apis/{group}/v1/{}s", kind.to_ascii_lowercase());
        Self::new(upstreams::LOCAL_API_SERVER, path, Some(body.to_string()))
    }

    pub(crate) fn activity(report: &ActivityReport) -> Option<Self> {
        Some(Self::new(upstreams::SIDECAR_AUTHN, "/activity".into(), Some(serde_json::to_string(report).ok()?)))
    }

    pub(crate) fn streams(report: &StreamReport) -> Option<Self> {
        Some(Self::new(upstreams::SPOKES, "/streams".into(), Some(serde_json::to_string(report).ok()?)))
    }

    pub(crate) fn feed(cursor: &str) -> Self {
        Self::new(upstreams::FEED, format!("/{cursor}"), None)
    }

    pub(crate) fn for_lookup(lookup: &Lookup) -> (Self, ResponseParser) {
        match *lookup {
            Lookup::TokenReview { token, audiences } => {
                let spec = json!({"token": token.expose(), "audiences": audiences});
                let parser = ResponseParser::TokenReview { audiences: audiences.into() };
                (Self::review("authentication.k8s.io", "TokenReview", spec), parser)
            }
            Lookup::HubSigningKey { key_id, .. } => (
                Self::new(upstreams::LOCAL_API_SERVER, "/openid/v1/jwks".into(), None),
                ResponseParser::HubSigningKey { key_id: key_id.into() },
            ),
            Lookup::ClientCert { certificate, at, .. } => {
                let path = at.map_or("/certificate".into(), |at| format!("/certificate?at={at}"));
                (
                    Self::new(upstreams::SIDECAR_AUTHN, path, Some(certificate.chain.to_string())),
                    ResponseParser::ClientCert,
                )
            }
            Lookup::ClusterToken { token, cluster, .. } => {
                let path = format!("/clusters/{cluster}/token");
                (Self::new(upstreams::SIDECAR_AUTHN, path, Some(token.expose().into())), ResponseParser::ClusterToken)
            }
            Lookup::JwksRefresh { issuer, .. } => {
                let path = format!("/issuers/{issuer}/refresh");
                (Self::new(upstreams::SIDECAR_AUTHN, path, Some(String::new())), ResponseParser::JwksRefresh)
            }
            Lookup::Oidc { issuer, trusted, token, .. } => {
                // It has been parsed before, and a token with no claims would be refused.
                let jwt = UnverifiedJwt::parse(token).unwrap_or_default();
                let (action, body, claims) = match oidc::map_claims(&trusted.rules, &jwt) {
                    Ok((user, expiry)) if trusted.rules.has_expressions() => {
                        let body = json!({"token": token.expose(), "user": user});
                        ("evaluate", body.to_string(), OidcClaims::Evaluated { expiry })
                    }
                    Ok((identity, expiry)) => {
                        ("verify", token.expose().into(), OidcClaims::Mapped { identity, expiry })
                    }
                    Err(error) => ("verify", token.expose().into(), OidcClaims::Refused(error)),
                };
                let callout = Self::new(upstreams::SIDECAR_AUTHN, format!("/issuers/{issuer}/{action}"), Some(body));
                (callout, ResponseParser::Oidc { claims })
            }
            Lookup::SubjectAccessReview { subject, attrs } => {
                let spec = json!({
                    "user": subject.username, "uid": subject.uid, "groups": subject.groups, "extra": subject.extra,
                    "resourceAttributes": attrs,
                });
                (Self::review("authorization.k8s.io", "SubjectAccessReview", spec), ResponseParser::SubjectAccessReview)
            }
        }
    }
}
