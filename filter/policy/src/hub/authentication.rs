//! Authenticates the hub's callers, in the API server's order: client certificate, then OIDC, then TokenReview.

use std::rc::Rc;

use spokegate_types::{config::HubConfig, names::ClusterName};

use super::pass_through::{Destination, may_pass_through};
use crate::{
    audit::{AuditRecord, AuthMethod},
    credential::{ClientCert, Credential, Token},
    identity::Caller,
    lookup::{CertRefusal, Lookup, LookupResult, Lookups, Stop},
    oidc::is_not_yet_valid,
    request::Request,
    status::Denial,
    validity::{CredentialData, StreamCredential},
};

/// As URL-encoded PEM. Ten certificates with RSA keys of 4,096 bits fit. Anyone can present a chain, and each request on
/// its connection hashes it.
const MAX_CHAIN_BYTES: usize = 32 * 1024;

pub(super) enum Principal<'a> {
    HubUser(Rc<Caller>, CredentialData),
    /// A token that is not the hub's, for the managed cluster to authenticate.
    PassThrough(Token<'a>),
    /// No usable credential. Allowed only to a Service with `access: open`; otherwise this is the denial.
    Anonymous(Denial),
}

impl Principal<'_> {
    pub fn caller(&self) -> Option<&Rc<Caller>> {
        if let Self::HubUser(caller, _) = self { Some(caller) } else { None }
    }

    pub fn auth_method(&self) -> AuthMethod {
        match self {
            Self::HubUser(_, CredentialData::ClientCert(_)) => AuthMethod::ClientCert,
            Self::HubUser(_, CredentialData::Oidc(_)) => AuthMethod::Oidc,
            Self::HubUser(..) => AuthMethod::Token,
            Self::PassThrough(_) => AuthMethod::PassThrough,
            Self::Anonymous(_) => AuthMethod::None,
        }
    }

    pub fn into_credential(self, cluster: ClusterName) -> Option<StreamCredential> {
        let (caller, data) = match self {
            Self::HubUser(caller, data) => (Some(caller), data),
            Self::PassThrough(token) => (None, CredentialData::PassThrough(token.into_owned())),
            Self::Anonymous(_) => return None,
        };
        Some(StreamCredential { data, cluster: Some(cluster), caller })
    }
}

/// With no `dest`, no token passes through.
pub(super) fn authenticate<'a>(
    config: &HubConfig,
    request: &'a Request,
    dest: Option<&Destination>,
    lookups: &mut impl Lookups,
    record: &mut AuditRecord,
) -> Result<Principal<'a>, Stop> {
    Credential::check_unambiguous(&request.headers)?;
    let mut ignored = String::new();
    if let (Some(certificate), Some(trust)) = (ClientCert::of(request), &config.client_trust) {
        match client_cert(&certificate, trust, lookups)? {
            Ok(caller) => return Ok(Principal::HubUser(caller, CredentialData::ClientCert(certificate.into_owned()))),
            Err(refusal) => {
                ignored = format!(" (its client certificate is ignored: {})", refusal.reason);
                record.refused_certificate = refusal.subject.clone();
            }
        }
    }
    match Credential::of(&request.headers)? {
        Credential::Bearer(token) => bearer(config, token, dest, lookups),
        Credential::None | Credential::OtherScheme => {
            let hint = "Send a bearer token or a client certificate that the hub accepts";
            Ok(Principal::Anonymous(Denial::new(401, format!("the request has no credential{ignored}. {hint}"))))
        }
    }
}

fn client_cert(
    certificate: &ClientCert,
    trust: &str,
    lookups: &mut impl Lookups,
) -> Result<Result<Rc<Caller>, Rc<CertRefusal>>, Stop> {
    let refusal = |reason: &str| Rc::new(CertRefusal { reason: reason.into(), subject: None });
    if certificate.chain.len() > MAX_CHAIN_BYTES {
        return Ok(Err(refusal("the client certificate's chain is too long")));
    }
    let mut result = lookups.get_or_deny(&Lookup::ClientCert { certificate, trust, at: None })?;
    // It has expired since it was cached. The sidecar knows its subject, and whether another path is still valid.
    if let LookupResult::Authenticated(caller) = &result
        && caller.has_expired(lookups.now())
    {
        let at = caller.expiry().map(|expiry| expiry.saturating_add(1));
        result = lookups.get_or_deny(&Lookup::ClientCert { certificate, trust, at })?;
    }
    Ok(match result {
        LookupResult::Authenticated(caller) if !caller.has_expired(lookups.now()) => Ok(caller),
        LookupResult::CertRefused(refusal) => Err(refusal),
        _ => Err(refusal("it has expired")),
    })
}

fn bearer<'a>(
    config: &HubConfig,
    token: Token<'a>,
    dest: Option<&Destination>,
    lookups: &mut impl Lookups,
) -> Result<Principal<'a>, Stop> {
    if let Some(caller) = oidc(config, &token, lookups)? {
        return Ok(Principal::HubUser(caller, CredentialData::Oidc(token.into_owned())));
    }
    let token_review = Lookup::TokenReview { token: &token, audiences: &config.token_audiences };
    if let Ok(caller) = lookups.authenticate(&token_review)? {
        return Ok(Principal::HubUser(caller, CredentialData::TokenReview(token.into_owned())));
    }
    let Some(dest) = dest else {
        let message = "the hub does not accept this token: it may have expired, or be for another audience. \
                       Sign in again; the fleet API takes no managed cluster's own token";
        return Err(Denial::new(401, message).into());
    };
    if may_pass_through(config, &token, dest, lookups)? {
        return Ok(Principal::PassThrough(token));
    }
    // The same message for every cluster, so that it does not reveal which exist.
    let message = "the hub does not accept this token: it may have expired, or be for another audience. \
                   Sign in again; a managed cluster's own token needs passThrough on its Spoke and its agent";
    Err(Denial::new(401, message).into())
}

/// A token of a configured issuer is authenticated only here: it gets no TokenReview, and never passes through.
pub(super) fn oidc(config: &HubConfig, token: &Token, lookups: &mut impl Lookups) -> Result<Option<Rc<Caller>>, Stop> {
    if config.issuers.is_empty() {
        return Ok(None);
    }
    let Some(jwt) = lookups.jwt(token) else { return Ok(None) };
    let mut issuers = config.issuers.iter().enumerate();
    let Some((issuer, trusted)) = issuers.find(|(_, trusted)| jwt.issuer.as_ref() == Some(&trusted.rules.issuer.url))
    else {
        return Ok(None);
    };
    let url = &trusted.rules.issuer.url;
    if !trusted.keys.contains_key(&jwt.key_id) {
        lookups.get_or_deny(&Lookup::JwksRefresh { issuer, key_id: &jwt.key_id }).map_err(|stop| match stop {
            Stop::Deny(Denial { code: 503, .. }) => {
                let hint = "Try again; the Events of the hub namespace say why";
                Denial::new(503, format!("the gateway cannot fetch the keys of the OIDC issuer {url}. {hint}")).into()
            }
            Stop::Deny(Denial { code: 429, .. }) => {
                let cause = format!("too many tokens name a key that the OIDC issuer {url} has not published");
                Denial::new(429, format!("{cause}; try again")).into()
            }
            other => other,
        })?;
    }
    let reason = match lookups.authenticate(&Lookup::Oidc { issuer, trusted, token, jwt: &jwt })? {
        Ok(_) if is_not_yet_valid(&jwt, lookups.now()) => "it is not valid yet (nbf)".into(),
        Ok(caller) => return Ok(Some(caller)),
        Err(reason) => reason,
    };
    Err(Denial::new(401, format!("the token of {url} is refused: {reason}. Sign in again")).into())
}
