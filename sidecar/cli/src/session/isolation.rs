//! Keeps one gateway from getting, by way of an issuer, a token that another gateway accepts.

use anyhow::{Result, bail};

use super::record::Session;
use crate::{
    client::jwt_claims,
    oidc::{Issuer, Provider, Tokens, UnnamedIssuer},
};

/// The sessions of all gateways but one.
pub struct OtherSessions {
    gateway: String,
    sessions: Vec<Session>,
}

impl OtherSessions {
    pub(super) fn new(gateway: String, mut sessions: Vec<Session>) -> Self {
        sessions.retain(|session| session.gateway != gateway);
        Self { gateway, sessions }
    }

    /// A look-alike's own issuer may name the real one's sign-in page, so that counts too, once `provider` is known.
    pub fn check_client(&self, issuer: &Issuer, provider: Option<&Provider>) -> Result<()> {
        self.refuse(|other| {
            let has_same_page = provider.is_some_and(|provider| provider.signs_in_at(&other.authorization_endpoint));
            other.issuer.is_same_client(issuer) || (has_same_page && other.issuer.client_id == issuer.client_id)
        })
    }

    /// An issuer may put one client's ID among the audiences of another's tokens.
    pub fn check_audiences(&self, issuer: &Issuer, tokens: &Tokens) -> Result<()> {
        let claim = jwt_claims(&tokens.id_token).unwrap_or_default()["aud"].clone();
        let audiences = claim.as_array().cloned().unwrap_or(vec![claim]);
        let as_client = |audience: &str| Issuer { client_id: audience.into(), ..issuer.clone() };
        let clients: Vec<_> = audiences.iter().filter_map(|audience| audience.as_str()).map(as_client).collect();
        self.refuse(|other| clients.iter().any(|client| other.issuer.is_same_client(client)))
    }

    /// `issuer` could send the browser on to another gateway's issuer. If that does not name itself either, nothing
    /// tells whose code comes back.
    pub fn unnamed_issuer(&self, issuer: &Issuer) -> UnnamedIssuer {
        let is_ambiguous = |other: &Session| !other.issuer_names_itself && other.issuer.url != issuer.url;
        if self.sessions.iter().any(is_ambiguous) { UnnamedIssuer::Refuse } else { UnnamedIssuer::Accept }
    }

    fn refuse(&self, shares_tokens: impl Fn(&Session) -> bool) -> Result<()> {
        match self.sessions.iter().find(|other| shares_tokens(other)) {
            None => Ok(()),
            Some(Session { gateway: other, issuer: held, .. }) => bail!(
                "{} asks for a token of the client {} at {}, which you use for {other}. It could act as you there, so \
                 it gets none. Check the URL; if the gateway has moved, run `spokegate logout {other}` first",
                self.gateway,
                held.client_id,
                held.url,
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
    use serde_json::{Value, json};

    use super::*;

    fn sample() -> Session {
        Session::parse(include_bytes!("session-v1.json")).unwrap()
    }

    fn issuer(url: &str) -> Issuer {
        Issuer { url: url.into(), client_id: "other".into(), ..sample().issuer }
    }

    #[test]
    fn a_token_for_another_gateways_audience_is_refused() {
        let is_accepted = |gateway: &str, url: &str, audience: Value| {
            let id_token = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({"aud": audience}).to_string()));
            let others = OtherSessions::new(gateway.into(), vec![sample()]);
            others.check_audiences(&issuer(url), &Tokens { id_token, ..sample().tokens }).is_ok()
        };
        assert!(!is_accepted("https://new", "https://id.example.com", json!(["other", "spokegate"])));
        assert!(!is_accepted("https://new", "https://id.example.com", json!("spokegate")));
        assert!(is_accepted("https://new", "https://id.example.com", json!(["other", "account"])));
        assert!(is_accepted("https://new", "https://id.example.org", json!("spokegate")));
        assert!(is_accepted(&sample().gateway, "https://id.example.com", json!("spokegate")));
    }

    #[test]
    fn an_unnamed_issuer_is_refused_only_if_it_could_be_another_gateways() {
        for (issuer_names_itself, url, is_accepted) in [
            (false, "https://id.example.org", false),
            (false, "https://id.example.com", true),
            (true, "https://id.example.org", true),
        ] {
            let others = OtherSessions::new("https://new".into(), vec![Session { issuer_names_itself, ..sample() }]);
            assert_eq!(others.unnamed_issuer(&issuer(url)) == UnnamedIssuer::Accept, is_accepted, "{url}");
        }
    }
}
