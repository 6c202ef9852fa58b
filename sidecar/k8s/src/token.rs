//! A ServiceAccount's bearer token.

use spokegate_api::token_file;

/// It has no `Debug` and no `Display`, so it cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct BearerToken(String);

impl BearerToken {
    pub fn new(text: &str) -> Option<Self> {
        Some(token_file::trim(text)).filter(|text| !text.is_empty()).map(|text| Self(text.into()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}
