//! Caches what each JWT claims, so that a token is parsed once and not for each request. An entry depends on the token
//! alone, and says nothing of whether it is valid.

use std::{collections::BTreeMap, rc::Rc};

use crate::{credential::Token, digest::Digest, jwt::JwtSummary};

/// Room for about 2,000 tokens. When full it is cleared, which costs only time.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct JwtCache {
    by_token: BTreeMap<Digest, Rc<JwtSummary>>,
    bytes: usize,
}

impl JwtCache {
    pub fn get_or_parse(&mut self, token: &Token) -> Option<Rc<JwtSummary>> {
        if let Some(cached) = self.by_token.get(token.digest()) {
            return Some(cached.clone());
        }
        let summary = Rc::new(JwtSummary::parse(token)?);
        let bytes = 256 + summary.text_bytes();
        if self.bytes + bytes > MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes;
        self.by_token.insert(*token.digest(), summary.clone());
        Some(summary)
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;

    use super::*;
    use crate::{
        credential::{BASE64URL, Credential},
        headers::Headers,
    };

    #[test]
    fn each_token_has_its_own_claims_and_the_cache_is_bounded() {
        let mut cache = JwtCache::default();
        for number in (0..10_000).flat_map(|number| [number, number / 2]) {
            let claims = BASE64URL.encode(format!(r#"{{"iss":"{number}"}}"#));
            let headers = Headers::from_iter([("authorization", format!("Bearer e30.{claims}.c2ln"))]);
            let Ok(Credential::Bearer(token)) = Credential::of(&headers) else { panic!("no token") };
            assert_eq!(cache.get_or_parse(&token).unwrap().issuer, Some(number.to_string()));
            assert!(cache.by_token.len() * 256 <= MAX_BYTES);
        }
    }
}
