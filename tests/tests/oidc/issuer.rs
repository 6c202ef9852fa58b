//! An issuer that signs and publishes whatever a test asks for, which a real provider would not.

use std::sync::Arc;

use anyhow::Result;
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::Response;
use serde_json::{Value, json};
use spokegate_tests::*;

pub struct Key {
    id: String,
    pair: EcdsaKeyPair,
}

impl Key {
    pub fn new(id: &str) -> Result<Self> {
        Ok(Self { id: id.into(), pair: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)? })
    }

    pub fn public(&self) -> Value {
        let [x, y] = [1..33, 33..65].map(|range| URL_SAFE_NO_PAD.encode(&self.pair.public_key().as_ref()[range]));
        json!({"kty": "EC", "crv": "P-256", "use": "sig", "alg": "ES256", "kid": self.id, "x": x, "y": y})
    }

    pub fn sign(&self, claims: &Value) -> Result<String> {
        self.sign_text(&unsigned(&json!({"alg": "ES256", "kid": self.id}), claims))
    }

    /// `text` is a token's header and claims.
    pub fn sign_text(&self, text: &str) -> Result<String> {
        Ok(format!("{text}.{}", URL_SAFE_NO_PAD.encode(self.pair.sign(&SystemRandom::new(), text.as_bytes())?)))
    }
}

pub fn unsigned(header: &Value, claims: &Value) -> String {
    [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
}

pub fn now() -> i64 {
    time::OffsetDateTime::now_utc().unix_timestamp()
}

pub struct Issuer {
    pub url: String,
    /// The key that it publishes at first.
    pub key: Key,
    server: Recorder,
}

impl Issuer {
    pub fn start(ca: &Authority) -> Result<Self> {
        Self::serving(&ca.server(&["127.0.0.1"])?)
    }

    pub fn serving(credential: &Credential) -> Result<Self> {
        let server = Recorder::https(credential)?;
        let issuer = Self { url: format!("https://{}/tenant", server.address), key: Key::new("first")?, server };
        issuer.describe_as(&issuer.url);
        issuer.publish(&[issuer.key.public()]);
        Ok(issuer)
    }

    /// Sets the `issuer` of its discovery document.
    pub fn describe_as(&self, url: &str) {
        let document = json!({
            "issuer": url,
            "jwks_uri": format!("{}/keys", self.url),
            "id_token_signing_alg_values_supported": ["ES256"],
        });
        self.answer("/tenant/.well-known/openid-configuration", 200, document.to_string());
    }

    pub fn publish(&self, keys: &[Value]) {
        self.answer_for_keys(200, json!({ "keys": keys }).to_string());
    }

    pub fn answer_for_keys(&self, status: u16, body: String) {
        self.answer("/tenant/keys", status, body);
    }

    pub fn hang(&self) {
        self.server.respond("/tenant/keys", |_| std::future::pending());
    }

    fn answer(&self, path: &str, status: u16, body: String) {
        let body = Arc::new(body);
        self.server.respond(path, move |_| {
            let head = Response::builder().status(status).header("content-type", "application/json");
            std::future::ready(head.body(full(body.to_string())).expect("the head is valid"))
        });
    }

    pub fn fetches(&self) -> usize {
        self.server.requests().iter().filter(|seen| seen.target.ends_with("/keys")).count()
    }

    /// Valid claims merged with `changes`. `"absent"` removes a claim. Each result is unique.
    pub fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({
            "iss": self.url,
            "aud": "gateway",
            "exp": now() + 3600,
            "sub": "s-1",
            "email": "fay@example.com",
            "hd": "example.com",
            "nonce": rand::random::<u32>().to_string(),
        });
        let all = claims.as_object_mut().expect("it is an object");
        all.extend(changes.as_object().cloned().unwrap_or_default());
        all.retain(|_, value| value != "absent");
        claims
    }

    pub fn token(&self, changes: Value) -> Result<String> {
        self.key.sign(&self.claims(changes))
    }
}
