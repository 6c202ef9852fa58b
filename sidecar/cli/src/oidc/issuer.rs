//! An issuer and its public client, as a gateway names them.

use openidconnect::url::Url;
use serde::{Deserialize, Serialize};

/// Longer text could push what a person must check off the screen.
const MAX_SHOWN_BYTES: usize = 512;

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Issuer {
    #[serde(rename = "issuer")]
    pub url: String,
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_client_secret: Option<String>,
    #[serde(default)]
    pub scopes: Vec<String>,
    /// PEM, trusted beside the system's CAs, for this issuer alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_authority: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum IssuerError {
    #[error("its URL must begin https://, and have no user, query or fragment")]
    Url,
    #[error("its {0} must be printable ASCII, of at most {MAX_SHOWN_BYTES} bytes")]
    Text(&'static str),
}

impl Issuer {
    /// What passes is safe to show, and has no letter that only looks like another.
    pub fn validate(&self) -> Result<(), IssuerError> {
        let scopes = self.scopes.join(",");
        for (field, text) in [("URL", &self.url), ("client ID", &self.client_id), ("scopes", &scopes)] {
            let is_missing = text.is_empty() && field != "scopes";
            if is_missing || text.len() > MAX_SHOWN_BYTES || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(IssuerError::Text(field));
            }
        }
        let is_plain = self.url.starts_with("https://") && !self.url.contains(['?', '#', '\\']);
        Url::parse(&self.url).ok().filter(|url| is_plain && is_https(url)).map(drop).ok_or(IssuerError::Url)
    }

    /// Whether a token for one is as good as a token for the other.
    pub fn is_same_client(&self, other: &Self) -> bool {
        self.client_id == other.client_id && is_same_endpoint(&self.url, &other.url)
    }
}

/// A user before the host would let a URL look like another host's.
pub(super) fn is_https(url: &Url) -> bool {
    url.scheme() == "https" && url.username().is_empty() && url.password().is_none()
}

/// Ignores the spellings that a server may not tell apart.
pub(super) fn is_same_endpoint(a: &str, b: &str) -> bool {
    let key = |url: &str| {
        let url = Url::parse(url).ok()?;
        let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().to_lowercase();
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).map(String::from).collect();
        Some((url.host_str()?.trim_end_matches('.').to_owned(), url.port_or_known_default(), segments))
    };
    key(a) == key(b)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};
    use serde_json::json;

    use super::*;

    fn issuer(url: &str, client_id: &str) -> Issuer {
        serde_json::from_value(json!({"issuer": url, "clientID": client_id})).unwrap()
    }

    #[test]
    fn only_a_plain_https_url_is_an_issuer() {
        assert_eq!(issuer("https://id.example/realms/a", "cli").validate(), Ok(()));
        for url in ["http://id.example", "file:///x", "https://id.example@evil.example", "https://a/?b", "--flag"] {
            assert_eq!(issuer(url, "cli").validate(), Err(IssuerError::Url), "{url}");
        }
        for url in ["https://\u{456}d.example", "https://id.example/\u{1b}[2J", "https://id.example/ a", ""] {
            assert_eq!(issuer(url, "cli").validate(), Err(IssuerError::Text("URL")), "{url}");
        }
        assert_eq!(issuer("https://id.example", &"a".repeat(513)).validate(), Err(IssuerError::Text("client ID")));
    }

    proptest! {
        #![proptest_config(spokegate_api::fixtures::seeded(256))]

        #[test]
        fn another_spelling_of_a_client_is_the_same_client(
            host in select(vec![("id.example", true), ("ID.example.:443", true), ("id.example:444", false)]),
            path in select(vec![("/a", true), ("//A/", true), ("/b/../%61", true), ("/b", false), ("", false)]),
            client in select(vec![("cli", true), ("cli", true), ("cli2", false)]),
        ) {
            let other = issuer(&format!("https://{}{}", host.0, path.0), client.0);
            prop_assert_eq!(issuer("https://id.example/a", "cli").is_same_client(&other), host.1 && path.1 && client.1);
        }
    }
}
