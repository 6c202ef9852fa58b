//! Validates the claims of an OIDC token and maps them to a user, by the API server's rules.

use serde_json::Value;
use spokegate_types::config::{JwtAuthenticator, PrefixedClaim};

use crate::{
    identity::{CREDENTIAL_ID, UserInfo},
    jwt::UnverifiedJwt,
    status::quote,
};

/// Why a token's claims are not accepted. The caller sees the text in a 401.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClaimError {
    #[error("it has no expiry (exp)")]
    NoExpiry,
    #[error("it is for another audience")]
    Audience,
    #[error("its claim {} lacks the required value", quote(.0))]
    RequiredValue(String),
    #[error("it has no text claim {}", quote(.0))]
    Missing(String),
    #[error("its email address is not verified")]
    UnverifiedEmail,
    #[error("its groups are a distributed claim, which the gateway does not fetch")]
    DistributedGroups,
    #[error("its claim {} gives a name that begins with \"system:\"", quote(.0))]
    SystemName(String),
    #[error("its claim {} is neither a string nor a list of strings", quote(.0))]
    NotStrings(String),
}

/// The token's user and expiry. Valid only once Envoy has verified the signature.
pub(crate) fn map_claims(rules: &JwtAuthenticator, jwt: &UnverifiedJwt) -> Result<(UserInfo, u64), ClaimError> {
    let expiry = jwt.expiry().ok_or(ClaimError::NoExpiry)?;
    // jwt_authn compares audiences loosely, so they are compared exactly here.
    if !strings(jwt, "aud")?.iter().any(|&given| rules.issuer.audiences.iter().any(|wanted| wanted == given)) {
        return Err(ClaimError::Audience);
    }
    if let Some(rule) = rules.claim_validation_rules.iter().find(|r| jwt.text(&r.claim) != Some(&r.required_value)) {
        return Err(ClaimError::RequiredValue(rule.claim.clone()));
    }
    let required =
        |claim: &str| jwt.text(claim).filter(|text| !text.is_empty()).ok_or_else(|| ClaimError::Missing(claim.into()));
    let mappings = &rules.claim_mappings;
    if mappings.username.claim == "email" && jwt.claims.get("email_verified").is_some_and(|v| v != true) {
        return Err(ClaimError::UnverifiedEmail);
    }
    let mut identity = UserInfo {
        username: prefixed(&mappings.username, required(&mappings.username.claim)?)?,
        uid: mappings.uid.as_ref().map(|uid| required(&uid.claim)).transpose()?.unwrap_or_default().into(),
        groups: mappings.groups.as_ref().map(|mapping| groups(mapping, jwt)).transpose()?.unwrap_or_default(),
        ..UserInfo::default()
    };
    if let Some(id) = jwt.text("jti").filter(|id| !id.is_empty()) {
        identity.extra.insert(CREDENTIAL_ID.into(), vec![format!("JTI={id}")]);
    }
    Ok((identity.authenticated(), expiry))
}

fn groups(mapping: &PrefixedClaim, jwt: &UnverifiedJwt) -> Result<Vec<String>, ClaimError> {
    // Ignoring them could let the caller bypass `identity.deniedGroups`.
    if jwt.claims.get("_claim_names").is_some_and(|names| names.get(&mapping.claim).is_some()) {
        return Err(ClaimError::DistributedGroups);
    }
    strings(jwt, &mapping.claim)?.into_iter().map(|group| prefixed(mapping, group)).collect()
}

fn prefixed(mapping: &PrefixedClaim, value: &str) -> Result<String, ClaimError> {
    let name = format!("{}{value}", mapping.prefix);
    if name.starts_with("system:") {
        return Err(ClaimError::SystemName(mapping.claim.clone()));
    }
    Ok(name)
}

fn strings<'a>(jwt: &'a UnverifiedJwt, claim: &str) -> Result<Vec<&'a str>, ClaimError> {
    match jwt.claims.get(claim) {
        None | Some(Value::Null) => Some(Vec::new()),
        Some(Value::String(one)) => Some(vec![one.as_str()]),
        Some(Value::Array(many)) => many.iter().map(Value::as_str).collect(),
        Some(_) => None,
    }
    .ok_or_else(|| ClaimError::NotStrings(claim.into()))
}
