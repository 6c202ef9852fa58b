//! A ServiceAccount's bearer token.

use spokegate_api::token_file;

/// It has no `Debug` and no `Display`, so it cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct BearerToken(String);

impl BearerToken {
    pub fn new(bytes: impl AsRef<[u8]>) -> Option<Self> {
        Some(token_file::parse(bytes.as_ref())).filter(|text| !text.is_empty()).map(Self)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}
