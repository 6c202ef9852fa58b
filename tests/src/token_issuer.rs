//! A minimal OIDC issuer: discovery, JWKS and token signing.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};

use crate::{Authority, Recorder, chart::merge, full};

pub struct TokenIssuer {
    /// An entry of the hub's `authentication.jwt`.
    pub authenticator: Value,
    /// Of the user `oidc:olga`, a member of the group `dev`.
    pub token: String,
    key: EcdsaKeyPair,
    _server: Recorder,
}

impl TokenIssuer {
    pub fn start() -> Result<Self> {
        let authority = Authority::new("issuer")?;
        let server = Recorder::https(&authority.server(&["127.0.0.1"])?)?;
        let url = format!("https://{}", server.address);
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?;
        // The public key is a tag byte and two coordinates.
        let (x, y) = key.public_key().as_ref()[1..].split_at(32);
        let jwk = json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "kid": "1", "x": BASE64.encode(x), "y": BASE64.encode(y)});
        let discovery = json!({"issuer": url, "jwks_uri": format!("{url}/keys")});
        for (path, document) in [("/.well-known/openid-configuration", discovery), ("/keys", json!({"keys": [jwk]}))] {
            server.respond(path, move |_| std::future::ready(http::Response::new(full(document.to_string()))));
        }

        let authenticator = json!({
            "issuer": {"url": url, "certificateAuthority": authority.pem, "audiences": ["gateway"]},
            "claimMappings": {"username": {"claim": "sub", "prefix": "oidc:"}, "groups": {"claim": "groups", "prefix": ""}},
        });
        let mut issuer = Self { authenticator, token: String::new(), key, _server: server };
        issuer.token = issuer.sign("1", json!({}))?;
        Ok(issuer)
    }

    /// A token like [`Self::token`], with these claims changed. Only the key id `1` is published.
    pub fn sign(&self, key_id: &str, changes: Value) -> Result<String> {
        let expiry = (SystemTime::UNIX_EPOCH.elapsed()? + Duration::from_hours(24)).as_secs();
        let url = &self.authenticator["issuer"]["url"];
        let mut claims = json!({"iss": url, "aud": "gateway", "sub": "olga", "groups": ["dev"], "exp": expiry});
        merge(&mut claims, changes);
        let signed =
            [json!({"alg": "ES256", "kid": key_id}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
        Ok(format!("{signed}.{}", BASE64.encode(self.key.sign(&SystemRandom::new(), signed.as_bytes())?)))
    }
}
