//! Validates the claims of an OIDC token and maps them to a user, by the API server's rules.
//!
//! Those follow from Go's JSON decoder, which reads `null` as an empty string and refuses any other wrong type.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use spokegate_types::config::{JwtAuthenticator, PrefixedClaim};

use crate::{
    identity::{CREDENTIAL_ID, UserInfo},
    jwt::UnverifiedJwt,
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
    #[error("its claim {} gives a name that begins with \"system:\"", quote(.0))]
    SystemName(String),
    #[error("its claim {} is neither a string nor a list of strings", quote(.0))]
    NotStrings(String),
}

/// The token's user and expiry. Valid only once the sidecar has verified the signature.
pub(crate) fn map_claims(rules: &JwtAuthenticator, jwt: &UnverifiedJwt) -> Result<(UserInfo, u64), ClaimError> {
    let expiry = jwt.expiry().ok_or(ClaimError::NoExpiry)?;
    check_registered_claims(jwt)?;
    if !strings(jwt, "aud")?.iter().any(|&given| rules.issuer.audiences.iter().any(|wanted| wanted == given)) {
        return Err(ClaimError::Audience);
    }
    let text = |claim: &str| jwt.claims.get(claim).and_then(string);
    if let Some(rule) = rules.claim_validation_rules.iter().find(|r| text(&r.claim) != Some(&r.required_value)) {
        return Err(ClaimError::RequiredValue(rule.claim.clone()));
    }
    let required = |claim: &str| text(claim).ok_or_else(|| ClaimError::Missing(claim.into()));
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
    if identity.username.is_empty() {
        return Err(ClaimError::Missing(mappings.username.claim.clone()));
    }
    if let Some(id) = jwt.text("jti").filter(|id| !id.is_empty()) {
        identity.extra.insert(CREDENTIAL_ID.into(), vec![format!("JTI={id}")]);
    }
    Ok((identity.authenticated(), expiry))
}

/// Checked on each request, since the result of `map_claims` is cached.
pub(crate) fn is_not_yet_valid(jwt: &UnverifiedJwt, now: Duration) -> bool {
    jwt.time("nbf").is_some_and(|start| start > now.saturating_add(NOT_BEFORE_LEEWAY).as_secs())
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
    strings(jwt, &mapping.claim)?.into_iter().map(|group| prefixed(mapping, group)).collect()
}

fn prefixed(mapping: &PrefixedClaim, value: &str) -> Result<String, ClaimError> {
    let name = format!("{}{value}", mapping.prefix);
    if name.starts_with("system:") {
        return Err(ClaimError::SystemName(mapping.claim.clone()));
    }
    Ok(name)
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
