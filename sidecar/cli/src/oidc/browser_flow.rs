//! The authorization code flow with PKCE, which ends at a listener on loopback.

use std::{collections::HashMap, pin::pin, str::FromStr, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{Request, Response, StatusCode};
use openidconnect::{
    AuthorizationCode, CsrfToken, Nonce, PkceCodeChallenge,
    core::{CoreAuthPrompt, CoreAuthenticationFlow},
    url::{Url, form_urlencoded},
};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{
    provider::{OFFLINE_ACCESS, Provider, describe, shorten},
    tokens::Tokens,
};
use crate::{
    browser,
    client::StreamingBody,
    loopback::{Loopback, text_page},
};

/// Long enough to find a second factor.
const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// The query of the issuer's redirect.
type Parameters = HashMap<String, String>;

/// What to do on a machine that has no browser.
#[derive(Clone, Copy, PartialEq)]
pub enum NoBrowser {
    Fail,
    /// The user may open the URL by hand.
    Wait,
}

/// What to do with a code whose redirect does not name its issuer.
#[derive(Clone, Copy, PartialEq)]
pub enum UnnamedIssuer {
    Accept,
    Refuse,
}

/// A redirect URI on loopback, in the spelling that is registered at the issuer.
#[derive(Clone, Deserialize, Serialize)]
pub struct RedirectUrl(String);

impl FromStr for RedirectUrl {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_loopback = |url: Url| {
            url.scheme() == "http"
                && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
                && url.port() > Some(0)
        };
        let usage = "write a URL on loopback with its port, as in http://localhost:8000";
        Url::parse(text).is_ok_and(is_loopback).then(|| Self(text.into())).ok_or(usage)
    }
}

impl Provider {
    pub async fn sign_in_with_browser(
        &self,
        redirect: Option<&RedirectUrl>,
        no_browser: NoBrowser,
        unnamed: UnnamedIssuer,
    ) -> Result<Tokens> {
        let port = redirect.and_then(|url| Url::parse(&url.0).ok()?.port()).unwrap_or(0);
        let listener =
            Loopback::bind(port).await.with_context(|| format!("cannot listen on port {port} of loopback"))?;
        let redirect =
            redirect.map_or_else(|| format!("http://127.0.0.1:{}/callback", listener.port), |url| url.0.clone());
        let client = self.client.clone().set_redirect_uri(openidconnect::RedirectUrl::new(redirect)?);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let mut request = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
            .add_scopes(self.scopes.clone())
            .set_pkce_challenge(challenge);
        if self.needs_consent() {
            request = request.add_prompt(CoreAuthPrompt::Consent);
        }
        let (url, state, nonce) = request.url();

        let (sender, mut redirects) = mpsc::channel(1);
        let mut serve = pin!(listener.serve(move |request| std::future::ready(on_redirect(&request, &state, &sender))));
        eprintln!("Sign in with your browser. If none opens, go to:\n{url}");
        let mut opening = pin!(async {
            match browser::open_https(&url).await {
                Err(error) if no_browser == NoBrowser::Fail => return error,
                Err(_) => eprintln!("No browser was found. With --device, you can sign in on another machine."),
                Ok(()) => {}
            }
            tokio::time::sleep(SIGN_IN_TIMEOUT).await;
            anyhow!("nobody signed in within {} minutes", SIGN_IN_TIMEOUT.as_secs() / 60)
        });
        let parameters = tokio::select! {
            never = &mut serve => match never {},
            error = &mut opening => return Err(error),
            Some(parameters) = redirects.recv() => parameters,
        };
        let code = read_code(parameters, &self.url, self.names_itself(), unnamed)?;
        let exchange = client.exchange_code(code)?.set_pkce_verifier(verifier);
        self.verify(&exchange.request_async(&self.http).await.map_err(describe)?, &nonce)
    }

    /// OpenID Connect grants offline access only with this prompt. Entra ID needs none, and with it refuses the users
    /// whose admin has consented for them.
    fn needs_consent(&self) -> bool {
        self.scopes.iter().any(|scope| scope.as_str() == OFFLINE_ACCESS)
            && !self.url.starts_with("https://login.microsoftonline.")
    }
}

/// Any page or local user can send a request here, so one with another `state` changes nothing.
fn on_redirect<B>(
    request: &Request<B>,
    state: &CsrfToken,
    sender: &mpsc::Sender<Parameters>,
) -> Response<StreamingBody> {
    let query = request.uri().query().unwrap_or_default();
    let parameters: Parameters = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    if parameters.get("state") != Some(state.secret()) {
        return text_page(StatusCode::BAD_REQUEST, "This is not the sign-in that spokegate is waiting for.");
    }
    let outcome = if parameters.contains_key("code") { "You can close this tab" } else { "The sign-in has failed" };
    let _ = sender.try_send(parameters);
    text_page(StatusCode::OK, format!("{outcome}. Go back to the terminal."))
}

/// An issuer can send the browser on to another one, and must not get that one's code (RFC 9207).
fn read_code(
    mut parameters: Parameters,
    issuer: &str,
    names_itself: bool,
    unnamed: UnnamedIssuer,
) -> Result<AuthorizationCode> {
    if let Some(error) = parameters.get("error") {
        let description = parameters.get("error_description").map(|text| format!(": {text}")).unwrap_or_default();
        bail!(shorten(&anyhow!("the issuer answers {error}{description}")));
    }
    let is_from_issuer = parameters.get("iss").map_or(!names_itself, |named| named == issuer);
    ensure!(is_from_issuer, "the browser has signed in at another issuer than {issuer}, so its code is not used");
    ensure!(
        parameters.contains_key("iss") || unnamed == UnnamedIssuer::Accept,
        "the redirect does not name its issuer, so its code could be from that of another gateway of yours. If the \
         browser has shown the sign-in page of {issuer}, log in with --allow-unnamed-issuer"
    );
    parameters.remove("code").map(AuthorizationCode::new).context("the issuer gave no code")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_counts_only_if_it_is_from_the_issuer() {
        for (query, names_itself, expected) in [
            ("code=c&iss=https://id", true, true),
            ("code=c", false, true),
            ("code=c", true, false),
            ("code=c&iss=https://other", false, false),
            ("code=c&error=access_denied", false, false),
            ("iss=https://id", true, false),
        ] {
            let parameters = || form_urlencoded::parse(query.as_bytes()).into_owned().collect();
            let is_used = |unnamed| read_code(parameters(), "https://id", names_itself, unnamed).is_ok();
            assert_eq!(is_used(UnnamedIssuer::Accept), expected, "{query}");
            assert_eq!(is_used(UnnamedIssuer::Refuse), expected && query.contains("iss="), "{query}");
        }
    }

    #[test]
    fn a_redirect_url_is_on_loopback() {
        assert!("http://localhost:8000".parse::<RedirectUrl>().is_ok());
        for url in ["http://localhost", "http://other.example:8000", "https://localhost:8000", "localhost:8000"] {
            assert!(url.parse::<RedirectUrl>().is_err(), "{url}");
        }
    }
}
