//! A token file, and when the client must read it again.

use std::{fs, io, path::Path};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use spokegate_api::token_file;

use crate::client::jwt_claims;

/// No variant quotes the file.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it must hold one token, and nothing else")]
    Malformed,
    #[error("its token expired at {0}; kubelet renews a projected token, unless it is mounted with subPath")]
    Expired(Timestamp),
}

pub struct Token {
    pub text: String,
    /// Without one, client-go keeps the token until it gets a 401.
    pub expiry: Option<Timestamp>,
}

impl Token {
    pub fn read(path: &Path, now: Timestamp) -> Result<Self, TokenError> {
        Self::parse(&fs::read(path)?, now)
    }

    fn parse(bytes: &[u8], now: Timestamp) -> Result<Self, TokenError> {
        let text = token_file::parse(bytes);
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(TokenError::Malformed);
        }
        let claims = jwt_claims(&text).unwrap_or_default();
        let time = |claim: &Value| Timestamp::from_second(claim.as_f64()? as i64).ok();
        let expiry = time(&claims["exp"]);
        if let Some(expiry) = expiry.filter(|expiry| *expiry <= now) {
            return Err(TokenError::Expired(expiry));
        }
        // A pod's default token is valid for a year, but kubelet replaces it before this time.
        let stale_at = time(&claims["kubernetes.io"]["warnafter"]).filter(|stale_at| *stale_at > now);
        Ok(Self { text, expiry: expiry.into_iter().chain(stale_at).min() })
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Result<Token, TokenError> {
        Token::parse(text.as_bytes(), Timestamp::from_second(1000).unwrap())
    }

    fn expiry(claims: Value) -> Result<Option<i64>, TokenError> {
        let token = parse(&format!("e30.{}.c2ln\n", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())))?;
        Ok(token.expiry.map(Timestamp::as_second))
    }

    #[test]
    fn expiry_is_when_the_file_must_be_read_again() {
        assert_eq!(expiry(json!({"exp": 1600.5})).unwrap(), Some(1600));
        assert_eq!(expiry(json!({"exp": 9000, "kubernetes.io": {"warnafter": 2000}})).unwrap(), Some(2000));
        assert_eq!(expiry(json!({"exp": 9000, "kubernetes.io": {"warnafter": 500}})).unwrap(), Some(9000));
        assert_eq!(expiry(json!({"exp": "soon"})).unwrap(), None);
        assert_eq!(expiry(json!([1])).unwrap(), None);
        assert!(matches!(expiry(json!({"exp": 1000})), Err(TokenError::Expired(_))));
    }

    #[test]
    fn a_file_that_is_no_token_is_refused() {
        assert_eq!(parse("\u{feff} opaque\r\n").unwrap().text, "opaque");
        for text in ["", "\n", "two\ntokens", "Bearer token", "a\0b"] {
            assert!(matches!(parse(text), Err(TokenError::Malformed)), "{text:?}");
        }
    }
}
