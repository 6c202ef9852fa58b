//! Chooses among a gateway's issuers, and shows a new one to the user.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};

use crate::oidc::Issuer;

/// Of the other issuers, in a message.
const MAX_NAMED: usize = 5;

/// The one that `wanted` names, or else that of the last login, or else the first.
pub fn choose(issuers: &[Issuer], wanted: Option<&str>, last: Option<&Issuer>) -> Result<Issuer> {
    issuers.iter().try_for_each(Issuer::validate).context("the gateway names an issuer that cannot be used")?;
    let first =
        issuers.first().context("the gateway names no issuer; its admin sets the Helm value authentication.login")?;
    let all = issuers.iter().take(MAX_NAMED).map(|issuer| issuer.url.as_str()).collect::<Vec<_>>().join(", ");
    if let Some(url) = wanted {
        let named = issuers.iter().find(|issuer| issuer.url.trim_end_matches('/') == url.trim_end_matches('/'));
        return named.cloned().with_context(|| format!("the gateway has no issuer {url}; it has {all}"));
    }
    let known = issuers.iter().find(|issuer| last.is_some_and(|last| last.is_same_client(issuer)));
    if known.is_none() && issuers.len() > 1 {
        eprintln!("The gateway has several issuers, of which --issuer chooses another than the first: {all}");
    }
    Ok(known.unwrap_or(first).clone())
}

/// Shows a client before its first use. A person at a terminal confirms it, since an issuer that knows the browser may
/// ask nothing.
pub fn introduce(gateway: &str, issuer: &Issuer, is_confirmed: bool) -> Result<()> {
    eprintln!("{gateway} will get your ID token from:\n  issuer     {}\n  client ID  {}", issuer.url, issuer.client_id);
    if !issuer.scopes.is_empty() {
        eprintln!("  scopes     {}", issuer.scopes.join(" "));
    }
    if is_confirmed || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(());
    }
    eprint!("Continue? [Y/n] ");
    let mut answer = String::new();
    let is_answered = io::stdin().read_line(&mut answer)? > 0;
    ensure!(is_answered && ["", "y", "yes"].contains(&&*answer.trim().to_lowercase()), "you have not signed in");
    Ok(())
}
