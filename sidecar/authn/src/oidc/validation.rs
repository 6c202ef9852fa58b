//! Validates issuer settings, by the rules of the API server's structured authentication.

use std::collections::BTreeSet;

use reqwest::Url;
use spokegate_pki::bundle::read_chain;
use spokegate_types::config::{Issuer, JwtAuthenticator};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("authentication.jwt[{index}].{error}")]
pub struct ValidationError {
    index: usize,
    error: FieldError,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
struct FieldError {
    field: &'static str,
    problem: String,
}

fn require(condition: bool, field: &'static str, problem: &str) -> Result<(), FieldError> {
    if condition { Ok(()) } else { Err(FieldError { field, problem: problem.into() }) }
}

pub fn check(authenticators: &[JwtAuthenticator]) -> Result<(), ValidationError> {
    authenticators.iter().enumerate().try_for_each(|(index, authenticator)| {
        let checked = check_issuer(&authenticator.issuer, &authenticators[..index]);
        checked.and_then(|()| check_claims(authenticator)).map_err(|error| ValidationError { index, error })
    })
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
        read_chain(pem)
            .map_err(|error| FieldError { field: "issuer.certificateAuthority", problem: error.to_string() })?;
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
    let url = url.ok_or(FieldError { field, problem: "it must be an https:// URL, with no spaces".into() })?;
    let is_bare = url.username().is_empty() && url.password().is_none() && url.query().or(url.fragment()).is_none();
    require(is_bare, field, "it must have no user, password, query or fragment")
}

fn check_claims(authenticator: &JwtAuthenticator) -> Result<(), FieldError> {
    const EMPTY: &str = "name a claim";
    const RESERVED: &str = "no claim may produce a name that begins system:; choose another prefix";
    let mappings = &authenticator.claim_mappings;
    require(!mappings.username.claim.is_empty(), "claimMappings.username.claim", EMPTY)?;
    require(!mappings.username.prefix.starts_with("system:"), "claimMappings.username.prefix", RESERVED)?;
    if let Some(groups) = &mappings.groups {
        require(!groups.claim.is_empty(), "claimMappings.groups.claim", EMPTY)?;
        require(!groups.prefix.starts_with("system:"), "claimMappings.groups.prefix", RESERVED)?;
    }
    require(mappings.uid.as_ref().is_none_or(|uid| !uid.claim.is_empty()), "claimMappings.uid.claim", EMPTY)?;
    let claims = authenticator.claim_validation_rules.iter().map(|rule| &rule.claim);
    require(are_distinct_names(claims), "claimValidationRules", "a claim is empty, or listed twice")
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
