//! The document of `/_fleet/login`, from `authentication.login` and the issuers of `authentication.jwt`.

use spokegate_api::{
    fleet_api::{LoginIssuer, LoginOptions},
    settings::{Authentication, HubSettings, LoginClient},
};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LoginError {
    #[error("authentication.login[{0}].issuer is not the issuer.url of an entry of authentication.jwt")]
    UnknownIssuer(usize),
    #[error(
        "authentication.login[{0}].clientID is not among that issuer's audiences in authentication.jwt, so the hub \
         would refuse its tokens"
    )]
    NoAudience(usize),
    #[error("authentication.login[{0}].issuer is in an earlier entry too; list each once")]
    Duplicate(usize),
}

/// Without the serving CAs, which change.
pub fn options(settings: &HubSettings) -> Result<LoginOptions, LoginError> {
    let authentication = &settings.authentication;
    let issuers = authentication.login.iter().enumerate().map(|(index, client)| issuer(authentication, index, client));
    Ok(LoginOptions {
        issuers: issuers.collect::<Result<_, _>>()?,
        domain: settings.user_server.domain.clone(),
        certificate_authority: None,
    })
}

fn issuer(authentication: &Authentication, index: usize, client: &LoginClient) -> Result<LoginIssuer, LoginError> {
    let mut trusted = authentication.jwt.iter().map(|authenticator| &authenticator.issuer);
    let trusted = trusted.find(|issuer| issuer.url == client.issuer).ok_or(LoginError::UnknownIssuer(index))?;
    if !trusted.audiences.contains(&client.client_id) {
        return Err(LoginError::NoAudience(index));
    }
    if authentication.login[..index].iter().any(|earlier| earlier.issuer == client.issuer) {
        return Err(LoginError::Duplicate(index));
    }
    let if_set = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
    Ok(LoginIssuer {
        issuer: client.issuer.clone(),
        client_id: client.client_id.clone(),
        public_client_secret: if_set(&client.public_client_secret),
        scopes: client.scopes.clone(),
        certificate_authority: if_set(&trusted.certificate_authority),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn options_of(login: Value) -> Result<Value, LoginError> {
        let issuer = json!({"url": "https://a.example", "audiences": ["cli"], "certificateAuthority": "PEM"});
        let jwt = json!([{"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": ""}}}]);
        options(&serde_json::from_value(json!({"authentication": {"jwt": jwt, "login": login}})).unwrap())
            .map(|it| json!(it))
    }

    #[test]
    fn a_client_is_published_only_if_the_hub_would_accept_its_tokens() {
        let client = |issuer, id| json!({"issuer": issuer, "clientID": id});
        let good = client("https://a.example", "cli");
        let scopes = ["openid", "email", "profile", "offline_access"];
        let published =
            json!({"issuer": "https://a.example", "clientID": "cli", "scopes": scopes, "certificateAuthority": "PEM"});
        assert_eq!(options_of(json!([good])), Ok(json!({"issuers": [published]})));
        assert_eq!(options_of(json!([good, client("https://a.example/", "cli")])), Err(LoginError::UnknownIssuer(1)));
        assert_eq!(options_of(json!([client("https://a.example", "web")])), Err(LoginError::NoAudience(0)));
        assert_eq!(options_of(json!([good, good])), Err(LoginError::Duplicate(1)));
    }
}
