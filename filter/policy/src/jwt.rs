//! Parses a JWT without verifying it, to select its authenticator. Nothing read here may be trusted.

use base64::Engine;
use serde_json::{Map, Number, Value};

use crate::{
    credential::{BASE64URL, Token},
    identity::SERVICE_ACCOUNT_PREFIX,
};

/// Go's `time.Unix` overflows near 2^63.
const MAX_TIME: f64 = (1u64 << 62) as f64;

#[derive(Default)]
pub(crate) struct UnverifiedJwt {
    /// The `kid`, or empty.
    pub key_id: String,
    pub claims: Map<String, Value>,
}

impl UnverifiedJwt {
    pub fn parse(token: &Token) -> Option<Self> {
        let mut parts = token.expose().split('.');
        let [Some(header), Some(claims), Some(signature), None] = std::array::from_fn(|_| parts.next()) else {
            return None;
        };
        // With nothing but base64 in it, no verifier can find another token inside this one.
        if !signature.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_=".contains(&b)) {
            return None;
        }
        let object = |part: &str| serde_json::from_slice::<Map<String, Value>>(&BASE64URL.decode(part).ok()?).ok();
        let key_id = object(header)?.get("kid").and_then(Value::as_str).unwrap_or_default().into();
        Some(Self { key_id, claims: object(claims)? })
    }

    pub fn text(&self, claim: &str) -> Option<&str> {
        self.claims.get(claim)?.as_str()
    }

    /// The namespace and name of the ServiceAccount in its claims.
    pub fn service_account(&self) -> Option<(&str, &str)> {
        let account = self.text("sub")?.strip_prefix(SERVICE_ACCOUNT_PREFIX)?.split_once(':')?;
        self.claims.keys().any(|claim| claim.starts_with("kubernetes.io")).then_some(account)
    }

    /// Google leaves out the scheme, and the API server accepts that of no other issuer.
    pub fn issuer(&self) -> Option<&str> {
        self.text("iss").map(|url| if url == "accounts.google.com" { "https://accounts.google.com" } else { url })
    }

    /// In Unix seconds. As for the API server, it is a number, or a string that holds one.
    pub fn time(&self, claim: &str) -> Option<u64> {
        let seconds = match self.claims.get(claim)? {
            Value::String(text) => text.parse::<Number>().ok()?.as_f64()?,
            other => other.as_f64()?,
        };
        Some(seconds.min(MAX_TIME) as u64)
    }

    pub fn expiry(&self) -> Option<u64> {
        self.time("exp").filter(|&expiry| expiry < MAX_TIME as u64)
    }

    pub fn audiences(&self) -> Vec<String> {
        let claim = self.claims.get("aud");
        let many = claim.and_then(Value::as_array).into_iter().flatten();
        claim.into_iter().chain(many).filter_map(Value::as_str).map(Into::into).collect()
    }
}

/// The claims that are read on each request, without the rest. They are as unverified as those.
pub(crate) struct JwtSummary {
    pub key_id: String,
    pub issuer: Option<String>,
    pub audiences: Vec<String>,
    pub not_before: Option<u64>,
    pub expiry: Option<u64>,
    service_account: Option<(String, String)>,
}

impl JwtSummary {
    pub fn parse(token: &Token) -> Option<Self> {
        let jwt = UnverifiedJwt::parse(token)?;
        Some(Self {
            issuer: jwt.issuer().map(Into::into),
            audiences: jwt.audiences(),
            not_before: jwt.time("nbf"),
            expiry: jwt.expiry(),
            service_account: jwt.service_account().map(|(namespace, name)| (namespace.into(), name.into())),
            key_id: jwt.key_id,
        })
    }

    pub fn service_account(&self) -> Option<(&str, &str)> {
        self.service_account.as_ref().map(|(namespace, name)| (namespace.as_str(), name.as_str()))
    }

    /// The memory that its strings take.
    pub fn text_bytes(&self) -> usize {
        let account = self.service_account.iter().flat_map(|(namespace, name)| [namespace, name]);
        let texts = [&self.key_id].into_iter().chain(&self.issuer).chain(&self.audiences).chain(account);
        texts.map(|text| 32 + text.len()).sum()
    }
}
