//! Looks into a JWT to decide who must verify it. Nothing here proves anything.

use base64::Engine;
use serde_json::{Map, Value};

use crate::credential::{BASE64URL, Token};

pub(crate) struct Unverified {
    /// Empty if there is none.
    pub key_id: String,
    pub claims: Map<String, Value>,
}

impl Unverified {
    pub fn read(token: &Token) -> Option<Self> {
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

    pub fn is_service_account(&self) -> bool {
        self.text("sub").is_some_and(|subject| subject.starts_with("system:serviceaccount:"))
            && self.claims.keys().any(|claim| claim.starts_with("kubernetes.io"))
    }
}
