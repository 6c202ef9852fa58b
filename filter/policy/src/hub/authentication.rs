//! Finds out who calls the hub, in the API server's order.

use std::rc::Rc;

use spokegate_types::{config::HubConfig, names::ClusterName};

use super::pass_through::{Destination, may_pass};
use crate::{
    audit::SignIn,
    credential::{Certificate, Credential, Token},
    identity::Caller,
    jwt::Unverified,
    lookup::{Halt, Oracle, Question},
    request::Request,
    status::Refusal,
    validity::{Secret, StreamCredential},
};

pub(super) enum Principal<'a> {
    Known(Rc<Caller>, Secret),
    /// A token that is not the hub's, for the managed cluster to judge.
    Foreign(Token<'a>),
    /// No credential that we can judge. Only an open Service takes the request; else this is the answer.
    Nobody(Refusal),
}

impl Principal<'_> {
    pub fn caller(&self) -> Option<&Rc<Caller>> {
        if let Self::Known(caller, _) = self { Some(caller) } else { None }
    }

    pub fn sign_in(&self) -> SignIn {
        match self {
            Self::Known(_, Secret::Certificate(_)) => SignIn::Certificate,
            Self::Known(_, Secret::Oidc(_)) => SignIn::Oidc,
            Self::Known(..) => SignIn::Token,
            Self::Foreign(_) => SignIn::PassThrough,
            Self::Nobody(_) => SignIn::None,
        }
    }

    pub fn into_credential(self, cluster: ClusterName) -> Option<StreamCredential> {
        let (caller, secret) = match self {
            Self::Known(caller, secret) => (Some(caller), secret),
            Self::Foreign(token) => (None, Secret::PassThrough(token.into_owned())),
            Self::Nobody(_) => return None,
        };
        Some(StreamCredential { secret, cluster: Some(cluster), caller })
    }
}

pub(super) fn authenticate<'a>(
    config: &HubConfig,
    request: &'a Request,
    to: &Destination,
    oracle: &mut impl Oracle,
) -> Result<Principal<'a>, Halt> {
    Credential::check_unambiguous(&request.headers)?;
    let mut ignored = String::new();
    if let (Some(certificate), Some(trust)) = (Certificate::of(request), &config.client_trust) {
        match oracle.identify(&Question::Certificate { certificate: &certificate, trust, at: None })? {
            Ok(caller) => return Ok(Principal::Known(caller, Secret::Certificate(certificate.into_owned()))),
            Err(reason) => ignored = format!(" (its client certificate does not count: {reason})"),
        }
    }
    match Credential::of(&request.headers)? {
        Credential::Bearer(token) => bearer(config, token, to, oracle),
        Credential::None | Credential::OtherScheme => {
            let next = "Send a bearer token or a client certificate that the hub accepts";
            Ok(Principal::Nobody(Refusal::new(401, format!("the request has no credential{ignored}. {next}"))))
        }
    }
}

fn bearer<'a>(
    config: &HubConfig,
    token: Token<'a>,
    to: &Destination,
    oracle: &mut impl Oracle,
) -> Result<Principal<'a>, Halt> {
    if let Some(caller) = oidc(config, &token, oracle)? {
        return Ok(Principal::Known(caller, Secret::Oidc(token.into_owned())));
    }
    if let Ok(caller) = oracle.identify(&Question::Token { token: &token, audiences: &config.token_audiences })? {
        return Ok(Principal::Known(caller, Secret::Reviewed(token.into_owned())));
    }
    if may_pass(config, &token, to, oracle)? {
        return Ok(Principal::Foreign(token));
    }
    // The same words for every cluster, so that they tell nothing of which ones exist.
    let message = "the hub does not accept this token: it may have expired, or be for another audience. \
                   Sign in again; a managed cluster's own token needs passThrough on its Spoke and its agent";
    Err(Refusal::new(401, message).into())
}

/// A token of a configured issuer is judged here alone: it is never reviewed, and never passes through.
pub(super) fn oidc(config: &HubConfig, token: &Token, oracle: &mut impl Oracle) -> Result<Option<Rc<Caller>>, Halt> {
    if config.issuers.is_empty() {
        return Ok(None);
    }
    let Some(jwt) = Unverified::read(token) else { return Ok(None) };
    let mut issuers = config.issuers.iter().enumerate();
    let Some((issuer, trusted)) = issuers.find(|(_, trusted)| jwt.text("iss") == Some(&trusted.rules.issuer.url))
    else {
        return Ok(None);
    };
    let url = &trusted.rules.issuer.url;
    if !trusted.key_ids.contains(&jwt.key_id) {
        oracle.ask(&Question::Refresh { issuer, key_id: &jwt.key_id }).map_err(|halt| match halt {
            Halt::Refuse(Refusal { code: 503, .. }) => {
                let next = "Try again; the Events of the hub namespace say why";
                Refusal::new(503, format!("the gateway cannot fetch the keys of the OIDC issuer {url}. {next}")).into()
            }
            other => other,
        })?;
    }
    match oracle.identify(&Question::Oidc { issuer, rules: &trusted.rules, token, jwt: &jwt })? {
        Ok(caller) => Ok(Some(caller)),
        Err(reason) => Err(Refusal::new(401, format!("the token of {url} is refused: {reason}. Sign in again")).into()),
    }
}
