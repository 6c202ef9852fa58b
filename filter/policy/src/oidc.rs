//! Validates the claims of an OIDC token and maps them to a user, by the API server's rules.
//!
//! Those follow from Go's JSON decoder, which reads `null` as an empty string and refuses any other wrong type.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use spokegate_types::config::{JwtAuthenticator, PrefixedClaim};

use crate::{
    identity::{CREDENTIAL_ID, UserInfo},
    jwt::{JwtSummary, UnverifiedJwt},
    status::quote,
};

/// The API server allows this much for an issuer whose clock is ahead.
const NOT_BEFORE_LEEWAY: Duration = Duration::from_secs(60);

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
    #[error("its claim {} has the wrong type", quote(.0))]
    WrongType(&'static str),
    #[error("its claim \"_claim_names\" names a source that \"_claim_sources\" lacks")]
    MissingSource,
    #[error("its email address is not verified")]
    UnverifiedEmail,
    #[error("its groups are a distributed claim, which the gateway does not fetch")]
    DistributedGroups,
    #[error("its claims give the name {}, and none may begin with \"system:\"", quote(.0))]
    SystemName(String),
    #[error("its claim {} is neither a string nor a list of strings", quote(.0))]
    NotStrings(String),
}

/// The token's expiry, and its user as far as plain claims give it. Valid only once the sidecar has verified the signature,
/// and applied any expressions.
pub(crate) fn map_claims(rules: &JwtAuthenticator, jwt: &UnverifiedJwt) -> Result<(UserInfo, u64), ClaimError> {
    let expiry = jwt.expiry().ok_or(ClaimError::NoExpiry)?;
    check_registered_claims(jwt)?;
    if !strings(jwt, "aud")?.iter().any(|&given| rules.issuer.audiences.iter().any(|wanted| wanted == given)) {
        return Err(ClaimError::Audience);
    }
    let text = |claim: &str| jwt.claims.get(claim).and_then(string);
    let mut plain_rules = rules.claim_validation_rules.iter().filter(|rule| !rule.claim.is_empty());
    if let Some(rule) = plain_rules.find(|rule| text(&rule.claim) != Some(&rule.required_value)) {
        return Err(ClaimError::RequiredValue(rule.claim.clone()));
    }
    let required = |claim: &str| text(claim).ok_or_else(|| ClaimError::Missing(claim.into()));
    let mappings = &rules.claim_mappings;
    if mappings.username.claim == "email" && jwt.claims.get("email_verified").is_some_and(|v| v != true) {
        return Err(ClaimError::UnverifiedEmail);
    }
    let mut identity = UserInfo::default();
    if !mappings.username.claim.is_empty() {
        identity.username = prefixed(&mappings.username, required(&mappings.username.claim)?);
        if identity.username.is_empty() {
            return Err(ClaimError::Missing(mappings.username.claim.clone()));
        }
    }
    if !mappings.uid.claim.is_empty() {
        identity.uid = required(&mappings.uid.claim)?.into();
    }
    if !mappings.groups.claim.is_empty() {
        identity.groups = groups(&mappings.groups, jwt)?;
    }
    if let Some(id) = jwt.text("jti").filter(|id| !id.is_empty()) {
        identity.extra.insert(CREDENTIAL_ID.into(), vec![format!("JTI={id}")]);
    }
    Ok((identity, expiry))
}

/// The last step, whether claims or expressions gave the names.
pub(crate) fn finish(identity: UserInfo) -> Result<UserInfo, ClaimError> {
    if let Some(name) = identity.groups.iter().chain([&identity.username]).find(|name| name.starts_with("system:")) {
        return Err(ClaimError::SystemName(name.clone()));
    }
    Ok(identity.authenticated())
}

/// Checked on each request, since the result of `map_claims` is cached.
pub(crate) fn is_not_yet_valid(jwt: &JwtSummary, now: Duration) -> bool {
    jwt.not_before.is_some_and(|start| start > now.saturating_add(NOT_BEFORE_LEEWAY).as_secs())
}

/// The API server decodes these claims whether or not it uses them.
fn check_registered_claims(jwt: &UnverifiedJwt) -> Result<(), ClaimError> {
    for claim in ["sub", "nonce", "at_hash"] {
        decode::<String>(jwt, claim)?;
    }
    if jwt.claims.contains_key("iat") && jwt.time("iat").is_none() {
        return Err(ClaimError::WrongType("iat"));
    }
    if jwt.claims.get("nbf").is_some_and(|start| !start.is_null()) && jwt.time("nbf").is_none() {
        return Err(ClaimError::WrongType("nbf"));
    }
    let names: BTreeMap<String, String> = decode(jwt, "_claim_names")?;
    let sources: BTreeMap<String, Value> = decode(jwt, "_claim_sources")?;
    if names.values().all(|source| sources.contains_key(source)) { Ok(()) } else { Err(ClaimError::MissingSource) }
}

fn decode<'a, T: Deserialize<'a> + Default>(jwt: &'a UnverifiedJwt, claim: &'static str) -> Result<T, ClaimError> {
    let value = jwt.claims.get(claim).filter(|value| !value.is_null());
    value.map_or_else(|| Ok(T::default()), T::deserialize).map_err(|_| ClaimError::WrongType(claim))
}

fn groups(mapping: &PrefixedClaim, jwt: &UnverifiedJwt) -> Result<Vec<String>, ClaimError> {
    if let Some(names) = jwt.claims.get("_claim_names").filter(|_| !jwt.claims.contains_key(&mapping.claim)) {
        // Ignoring them could let the caller bypass `identity.deniedGroups`.
        if names.get(&mapping.claim).is_some() {
            return Err(ClaimError::DistributedGroups);
        }
        if !jwt.claims.contains_key("_claim_sources") {
            return Err(ClaimError::MissingSource);
        }
    }
    Ok(strings(jwt, &mapping.claim)?.into_iter().map(|group| prefixed(mapping, group)).collect())
}

fn prefixed(mapping: &PrefixedClaim, value: &str) -> String {
    [mapping.prefix.as_deref().unwrap_or_default(), value].concat()
}

fn string(value: &Value) -> Option<&str> {
    if value.is_null() { Some("") } else { value.as_str() }
}

fn strings<'a>(jwt: &'a UnverifiedJwt, claim: &str) -> Result<Vec<&'a str>, ClaimError> {
    match jwt.claims.get(claim) {
        None | Some(Value::Null) => Some(Vec::new()),
        Some(Value::String(one)) => Some(vec![one.as_str()]),
        Some(Value::Array(many)) => many.iter().map(string).collect(),
        Some(_) => None,
    }
    .ok_or_else(|| ClaimError::NotStrings(claim.into()))
}
