//! Checks the claims of an agent's join token, once a key of its Spoke is known to have signed it.

use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;
use spokegate_api::timestamp::unix_seconds;
use spokegate_control::join_token::{Audience, LIFETIME};

use super::spec::AgentIssuer;

/// How far the cluster's clock may be from the hub's.
const CLOCK_SKEW_SECONDS: i64 = 60;

pub struct Expected<'a> {
    pub issuer: &'a AgentIssuer,
    /// The ids of the fleet CAs.
    pub hubs: &'a [String],
    pub cluster: &'a str,
    /// The id of the key that the agent has proved it holds.
    pub key: &'a str,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    #[error("lacks one of the claims iss, sub, aud, iat and exp, so it is not from a TokenRequest")]
    Malformed,
    #[error("is from the issuer {0:?}, which is not spec.agentIssuer.url")]
    Issuer(String),
    #[error("is of {0:?}, which is not spec.agentIssuer.serviceAccount")]
    Account(String),
    #[error("is for another audience than a Spokegate hub")]
    Audience,
    #[error("is for another hub; give the agent today's hub.ca")]
    Hub,
    #[error("is for another cluster name")]
    Cluster,
    #[error("is for another key than the agent's")]
    Key,
    #[error("lasts longer than 10 minutes")]
    Lifetime,
    #[error("has expired or is not valid yet; compare the clocks of the hub and the cluster")]
    Time,
}

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    aud: Vec<String>,
    iat: i64,
    exp: i64,
    nbf: Option<i64>,
}

pub fn verify(token: &str, expected: &Expected, now: SystemTime) -> Result<(), TokenError> {
    let payload = token.split('.').nth(1).and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
    let claims: Claims = payload.and_then(|json| serde_json::from_slice(&json).ok()).ok_or(TokenError::Malformed)?;
    if expected.issuer.url.as_ref().is_some_and(|url| *url != claims.iss) {
        return Err(TokenError::Issuer(claims.iss));
    }
    if claims.sub != expected.issuer.subject {
        return Err(TokenError::Account(claims.sub));
    }
    let mut audiences: Vec<_> = claims.aud.iter().filter_map(|text| Audience::parse(text)).collect();
    // One audience must have all three parts.
    let mut require = |is_right: &dyn Fn(&Audience) -> bool, error| {
        audiences.retain(is_right);
        if audiences.is_empty() { Err(error) } else { Ok(()) }
    };
    require(&|_| true, TokenError::Audience)?;
    require(&|audience| expected.hubs.iter().any(|id| id == audience.hub), TokenError::Hub)?;
    require(&|audience| audience.cluster == expected.cluster, TokenError::Cluster)?;
    require(&|audience| audience.key == expected.key, TokenError::Key)?;
    if claims.exp.saturating_sub(claims.iat) > LIFETIME.as_secs().cast_signed() {
        return Err(TokenError::Lifetime);
    }
    let starts = claims.iat.max(claims.nbf.unwrap_or_default()).saturating_sub(CLOCK_SKEW_SECONDS);
    let is_current = (starts..claims.exp.saturating_add(CLOCK_SKEW_SECONDS)).contains(&unix_seconds(now));
    if is_current { Ok(()) } else { Err(TokenError::Time) }
}
