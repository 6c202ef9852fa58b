//! Finds out who calls the hub, in the API server's order, and which tokens may pass through.

use std::rc::Rc;

use crate::{
    audit::SignIn,
    config::{HubConfig, PassThrough},
    credential::{Certificate, Credential, Token},
    identity::Caller,
    jwt::Unverified,
    question::{Answer, Halt, Oracle, Question},
    request::Request,
    status::Refusal,
};

pub(super) enum Principal<'a> {
    Known(Rc<Caller>, SignIn),
    /// A token that is not the hub's, for the managed cluster to judge.
    Foreign(Token<'a>),
    /// No credential that we can judge. Only an open Service takes the request; else this is the answer.
    Nobody(Refusal),
}

pub(super) fn authenticate<'a>(
    config: &HubConfig,
    request: &'a Request,
    pass_through: PassThrough,
    oracle: &mut impl Oracle,
) -> Result<Principal<'a>, Halt> {
    Credential::check_unambiguous(&request.headers)?;
    let mut ignored = String::new();
    if let (Some(certificate), Some(trust)) = (Certificate::of(request), &config.client_trust) {
        match oracle.identify(&Question::Certificate { certificate: &certificate, trust })? {
            Ok(caller) => return Ok(Principal::Known(caller, SignIn::Certificate)),
            Err(reason) => ignored = format!(" (its client certificate does not count: {reason})"),
        }
    }
    match Credential::of(&request.headers)? {
        Credential::Bearer(token) => bearer(config, token, pass_through, oracle),
        Credential::None | Credential::OtherScheme => {
            let next = "Send a bearer token or a client certificate that the hub accepts";
            Ok(Principal::Nobody(Refusal::new(401, format!("the request has no credential{ignored}. {next}"))))
        }
    }
}

fn bearer<'a>(
    config: &HubConfig,
    token: Token<'a>,
    pass_through: PassThrough,
    oracle: &mut impl Oracle,
) -> Result<Principal<'a>, Halt> {
    if let Some(caller) = oidc(config, &token, oracle)? {
        return Ok(Principal::Known(caller, SignIn::Oidc));
    }
    if let Ok(caller) = oracle.identify(&Question::Token { token: &token, audiences: &config.token_audiences })? {
        return Ok(Principal::Known(caller, SignIn::Token));
    }
    if may_pass(&token, pass_through, oracle)? {
        return Ok(Principal::Foreign(token));
    }
    // The same words for every cluster, so that they tell nothing of which ones exist.
    let message = "the hub does not accept this token: it may have expired, or be for another audience. \
                   Sign in again; a managed cluster's own token needs its Spoke's passThrough to allow it";
    Err(Refusal::new(401, message).into())
}

/// A token of a configured issuer is judged here alone: it is never reviewed, and never passes through.
fn oidc(config: &HubConfig, token: &Token, oracle: &mut impl Oracle) -> Result<Option<Rc<Caller>>, Halt> {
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

/// A rejection does not prove that a token is not the hub's: a failing webhook or another audience
/// looks the same. Only the key that signed it can prove that.
fn may_pass(token: &Token, pass_through: PassThrough, oracle: &mut impl Oracle) -> Result<bool, Halt> {
    let jwt = Unverified::read(token);
    let is_service_account = jwt.as_ref().is_some_and(Unverified::is_service_account);
    let allowed = match pass_through {
        PassThrough::None => false,
        PassThrough::ServiceAccounts => is_service_account,
        PassThrough::All => true,
    };
    match jwt.filter(|jwt| allowed && !jwt.key_id.is_empty()) {
        Some(jwt) => Ok(oracle.ask(&Question::OwnKey { token, key_id: &jwt.key_id })? != Answer::Yes),
        None => Ok(allowed && !is_service_account),
    }
}
