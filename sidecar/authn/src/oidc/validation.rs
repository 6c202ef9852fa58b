//! Validates issuer settings, by the rules of the API server's structured authentication.

use std::collections::BTreeSet;

use reqwest::Url;
use spokegate_pki::bundle::read_chain;
use spokegate_types::config::{ClaimMappings, Issuer, JwtAuthenticator, PrefixedClaim};

use super::{
    expressions::ExpressionRules,
    field_error::{FieldError, require},
};

const ONLY_ONE: &str = "give either claim or expression";
/// Only Kubernetes and the gateway set extras under these domains.
const RESERVED_DOMAINS: [&str; 3] = ["kubernetes.io", "k8s.io", "spokegate.io"];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("authentication.jwt[{index}].{error}")]
pub struct ValidationError {
    index: usize,
    error: FieldError,
}

/// Gives each issuer's compiled expressions.
pub fn check(authenticators: &[JwtAuthenticator]) -> Result<Vec<ExpressionRules>, ValidationError> {
    let checked = authenticators.iter().enumerate().map(|(index, authenticator)| {
        check_issuer(&authenticator.issuer, &authenticators[..index])
            .and_then(|()| check_mappings(&authenticator.claim_mappings))
            .and_then(|()| check_rules(authenticator))
            .and_then(|()| ExpressionRules::compile(authenticator))
            .map_err(|error| ValidationError { index, error })
    });
    checked.collect()
}

fn check_issuer(issuer: &Issuer, earlier: &[JwtAuthenticator]) -> Result<(), FieldError> {
    const DUPLICATE: &str = "an earlier issuer has it too; list each once";
    check_url(&issuer.url, "issuer.url")?;
    require(earlier.iter().all(|other| other.issuer.url != issuer.url), "issuer.url", DUPLICATE)?;
    if let Some(url) = discovery_url(issuer) {
        let field = "issuer.discoveryURL";
        check_url(url, field)?;
        let differs = url.trim_end_matches('/') != issuer.url.trim_end_matches('/');
        require(differs, field, "it equals issuer.url; leave it out, or give the whole URL of the document")?;
        require(earlier.iter().all(|other| discovery_url(&other.issuer) != Some(url)), field, DUPLICATE)?;
    }
    if let Some(pem) = certificate_authority(issuer) {
        read_chain(pem).map_err(|error| FieldError::new("issuer.certificateAuthority", error))?;
    }
    let audiences = &issuer.audiences;
    require(!audiences.is_empty(), "issuer.audiences", "give at least one, such as the client id")?;
    require(are_distinct_names(audiences), "issuer.audiences", "one is empty, or listed twice")?;
    let has_policy = audiences.len() == 1 || issuer.audience_match_policy.is_some();
    require(has_policy, "issuer.audienceMatchPolicy", "with several audiences it must be MatchAny")
}

pub fn is_issuer_url(text: &str) -> bool {
    check_url(text, "url").is_ok()
}

fn check_url(text: &str, field: &'static str) -> Result<(), FieldError> {
    // The parser tolerates spaces and missing slashes, but a token's `iss` is compared byte for byte.
    let is_plain = text.get(..8).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https://"))
        && !text.contains(|c: char| c.is_whitespace() || c.is_control());
    let url = Url::parse(text).ok().filter(|_| is_plain);
    let url = url.ok_or(FieldError::new(field, "it must be an https:// URL, with no spaces"))?;
    let is_bare = url.username().is_empty() && url.password().is_none() && url.query().or(url.fragment()).is_none();
    require(is_bare, field, "it must have no user, password, query or fragment")
}

fn check_mappings(mappings: &ClaimMappings) -> Result<(), FieldError> {
    let ClaimMappings { username, groups, uid, extra } = mappings;
    let has_username = !username.claim.is_empty() || !username.expression.is_empty();
    require(has_username, "claimMappings.username.claim", ONLY_ONE)?;
    check_prefixed(username, "claimMappings.username")?;
    check_prefixed(groups, "claimMappings.groups")?;
    require(uid.claim.is_empty() || uid.expression.is_empty(), "claimMappings.uid.expression", ONLY_ONE)?;
    require(
        are_distinct_names(extra.iter().map(|it| &it.key)),
        "claimMappings.extra",
        "a key is empty, or listed twice",
    )?;
    extra
        .iter()
        .enumerate()
        .try_for_each(|(index, it)| check_extra_key(&it.key, &format!("claimMappings.extra[{index}].key")))
}

fn check_prefixed(mapping: &PrefixedClaim, field: &str) -> Result<(), FieldError> {
    let PrefixedClaim { claim, prefix, expression } = mapping;
    require(claim.is_empty() || expression.is_empty(), &format!("{field}.expression"), ONLY_ONE)?;
    let field = &format!("{field}.prefix");
    require(
        claim.is_empty() || prefix.is_some(),
        field,
        "a claim needs one; \"\" lets the issuer assert any hub name",
    )?;
    require(expression.is_empty() || prefix.is_none(), field, "an expression takes none; add it in the expression")?;
    let is_reserved = prefix.as_ref().is_some_and(|prefix| prefix.starts_with("system:"));
    require(!is_reserved, field, "no claim may produce a name that begins system:; choose another prefix")
}

fn check_extra_key(key: &str, field: &str) -> Result<(), FieldError> {
    let (domain, path) = key.split_once('/').unwrap_or_default();
    let is_made_of = |text: &str, others: &[u8]| {
        !text.is_empty() && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || others.contains(&b))
    };
    let is_path = domain.split('.').all(|label| is_made_of(label, b"-")) && is_made_of(path, b"/-._~%!$&'()*+,;=:");
    require(is_path, field, "it must be a domain and a path in lower case, such as example.com/team")?;
    let is_reserved = RESERVED_DOMAINS.iter().any(|reserved| format!(".{domain}").ends_with(&format!(".{reserved}")));
    require(!is_reserved, field, "its domain is reserved; use one of your own")
}

fn check_rules(authenticator: &JwtAuthenticator) -> Result<(), FieldError> {
    let rules = &authenticator.claim_validation_rules;
    for (index, rule) in rules.iter().enumerate() {
        let field = &format!("claimValidationRules[{index}]");
        require(rule.claim.is_empty() != rule.expression.is_empty(), field, ONLY_ONE)?;
        require(rule.claim.is_empty() || rule.message.is_empty(), field, "message goes with expression")?;
        require(rule.expression.is_empty() || rule.required_value.is_empty(), field, "requiredValue goes with claim")?;
    }
    let claims = rules.iter().map(|rule| &rule.claim).filter(|claim| !claim.is_empty());
    require(are_distinct_names(claims), "claimValidationRules", "a claim is listed twice")
}

fn are_distinct_names<'a>(names: impl IntoIterator<Item = &'a String>) -> bool {
    let mut seen = BTreeSet::new();
    names.into_iter().all(|name| !name.is_empty() && seen.insert(name))
}

/// As for the API server, an empty value means unset.
pub fn discovery_url(issuer: &Issuer) -> Option<&str> {
    issuer.discovery_url.as_deref().filter(|url| !url.is_empty())
}

pub fn certificate_authority(issuer: &Issuer) -> Option<&str> {
    issuer.certificate_authority.as_deref().filter(|pem| !pem.trim().is_empty())
}
