//! Renews the token of a login. Of many processes, the first to get the lock does it, and the others take its result.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::token::Token;
use crate::{
    client_config::Server,
    oidc::{NoBrowser, Provider, Refresh, Tokens},
    session::{Failure, Flow, OtherSessions, Session, SessionLock, Store},
    terminal::sanitize,
};

/// Clients run their plugin again and again while it fails, and each run must not open another tab.
const BROWSER_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
/// While the issuer fails, a client that still has a valid token asks again after this long.
const RETRY_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

pub fn require_session(store: &Store, gateway: &Server) -> Result<Session> {
    store.load(gateway)?.with_context(|| format!("you are not signed in; run `spokegate login {gateway}`"))
}

/// The token, unless it is time to renew it. That time is its expiry for the client.
pub fn current(session: &Session, now: Timestamp) -> Option<Token> {
    let tokens = &session.tokens;
    (now < tokens.renew_at).then(|| Token { text: tokens.id_token.clone(), expiry: Some(tokens.renew_at) })
}

pub async fn renew(store: &Store, gateway: &Server) -> Result<(Session, Token)> {
    let waiting_since = Timestamp::now();
    let lock = store.lock(gateway).await?;
    let (mut session, now) = (require_session(store, gateway)?, Timestamp::now());
    if let Some(token) = current(&session, now) {
        return Ok((session, token));
    }
    let has_just_failed = session.failure.as_ref().is_some_and(|failure| (waiting_since..=now).contains(&failure.at));
    if !has_just_failed {
        let (others, old) = (store.others(&session.gateway)?, session.tokens.clone());
        let renewed = refresh_or_sign_in(&mut session, &lock, &others).await;
        let error = renewed.and_then(|()| others.check_audiences(&session.issuer, &session.tokens)).err();
        if error.is_some() {
            session.tokens = Tokens { refresh_token: session.tokens.refresh_token, ..old };
        }
        session.failure = error.map(|error| Failure { at: Timestamp::now(), message: format!("{error:#}") });
        lock.save(&session)?;
    }
    let (tokens, now) = (&session.tokens, Timestamp::now());
    let expiry = match &session.failure {
        None => tokens.renew_at,
        Some(_) if now < tokens.expires_at => tokens.expires_at.min(now + RETRY_INTERVAL),
        Some(failure) => bail!("cannot renew your token for {gateway}: {}", failure.message),
    };
    let token = Token { text: tokens.id_token.clone(), expiry: Some(expiry) };
    Ok((session, token))
}

async fn refresh_or_sign_in(session: &mut Session, lock: &SessionLock, others: &OtherSessions) -> Result<()> {
    let provider = Provider::discover(&session.issuer).await?;
    let Refresh::Ended(reason) = provider.refresh(&mut session.tokens).await? else { return Ok(()) };
    let (now, advice) = (Timestamp::now(), format!("run `{}`", session.login_command()));
    let Flow::Browser { redirect_url } = session.flow.clone() else { bail!("{reason}; {advice}") };
    // `login` has checked that no other gateway's client signs in there.
    ensure!(provider.signs_in_at(&session.authorization_endpoint), "the issuer's sign-in page has moved; {advice}");
    let is_recent = |opened_at: Timestamp| now.duration_since(opened_at).abs() < BROWSER_INTERVAL;
    ensure!(
        !session.browser_opened_at.is_some_and(is_recent),
        "the sign-in in your browser was not completed; {advice}"
    );
    // Saved first, in case this process is killed while others wait.
    session.browser_opened_at = Some(now);
    lock.save(session)?;

    eprintln!("Your session at {} has ended: {}.", session.gateway, sanitize(&reason));
    let unnamed = others.unnamed_issuer(&session.issuer);
    let tokens = match provider.sign_in_with_browser(redirect_url.as_ref(), NoBrowser::Fail, unnamed).await {
        Ok(tokens) => tokens,
        Err(error) => bail!("{error:#}; {advice}"),
    };
    ensure!(tokens.subject == session.tokens.subject, "another user has signed in; to change users, {advice}");
    (session.tokens, session.browser_opened_at) = (tokens, None);
    Ok(())
}
