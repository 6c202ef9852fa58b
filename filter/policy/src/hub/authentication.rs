//! Authenticates the hub's callers, in the API server's order: client certificate, then OIDC, then TokenReview.

use std::rc::Rc;

use spokegate_types::{config::HubConfig, names::ClusterName};

use super::pass_through::{Destination, may_pass_through};
use crate::{
    audit::AuthMethod,
    credential::{ClientCert, Credential, Token},
    identity::Caller,
    jwt::UnverifiedJwt,
    lookup::{Lookup, Lookups, Stop},
    request::Request,
    status::Denial,
    validity::{CredentialData, StreamCredential},
};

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

pub(super) fn authenticate<'a>(
    config: &HubConfig,
    request: &'a Request,
    dest: &Destination,
    lookups: &mut impl Lookups,
) -> Result<Principal<'a>, Stop> {
    Credential::check_unambiguous(&request.headers)?;
    let mut ignored = String::new();
    if let (Some(certificate), Some(trust)) = (ClientCert::of(request), &config.client_trust) {
        match lookups.authenticate(&Lookup::ClientCert { certificate: &certificate, trust, at: None })? {
            Ok(caller) => return Ok(Principal::HubUser(caller, CredentialData::ClientCert(certificate.into_owned()))),
            Err(reason) => ignored = format!(" (its client certificate is ignored: {reason})"),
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

fn bearer<'a>(
    config: &HubConfig,
    token: Token<'a>,
    dest: &Destination,
    lookups: &mut impl Lookups,
) -> Result<Principal<'a>, Stop> {
    if let Some(caller) = oidc(config, &token, lookups)? {
        return Ok(Principal::HubUser(caller, CredentialData::Oidc(token.into_owned())));
    }
    let token_review = Lookup::TokenReview { token: &token, audiences: &config.token_audiences };
    if let Ok(caller) = lookups.authenticate(&token_review)? {
        return Ok(Principal::HubUser(caller, CredentialData::TokenReview(token.into_owned())));
    }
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
    let Some(jwt) = UnverifiedJwt::parse(token) else { return Ok(None) };
    let mut issuers = config.issuers.iter().enumerate();
    let Some((issuer, trusted)) = issuers.find(|(_, trusted)| jwt.text("iss") == Some(&trusted.rules.issuer.url))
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
    match lookups.authenticate(&Lookup::Oidc { issuer, trusted, token, jwt: &jwt })? {
        Ok(caller) => Ok(Some(caller)),
        Err(reason) => Err(Denial::new(401, format!("the token of {url} is refused: {reason}. Sign in again")).into()),
    }
}
