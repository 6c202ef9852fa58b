//! Extracts a request's credentials: the bearer token (header or WebSocket subprotocol) and the client certificate.

use std::{borrow::Cow, cell::OnceCell, fmt};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use spokegate_types::header_names::CLIENT_CERTIFICATE;

use crate::{
    digest::{Digest, DigestBuilder},
    headers::{AUTHORIZATION, Edits, Headers, SUBPROTOCOL},
    request::Request,
    status::Denial,
};

const BEARER_SUBPROTOCOL: &[u8] = b"base64url.bearer.authorization.k8s.io.";

pub(crate) const BASE64URL: GeneralPurpose = GeneralPurpose::new(
    &alphabet::URL_SAFE,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A bearer token: visible ASCII, so it is safe in a header and in JSON. `Debug` redacts it.
pub(crate) struct Token<'a>(Cow<'a, str>, OnceCell<Digest>);

impl PartialEq for Token<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl fmt::Debug for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(redacted)")
    }
}

impl<'a> Token<'a> {
    fn new(text: Option<Cow<'a, str>>) -> Result<Self, Denial> {
        text.filter(|text| !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic()))
            .map(|text| Self(text, OnceCell::new()))
            .ok_or_else(|| Denial::new(401, "the bearer token is empty or malformed; check how it was copied"))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Computed once, however many caches a request asks.
    pub fn digest(&self) -> &Digest {
        self.1.get_or_init(|| {
            let mut digest = DigestBuilder::default();
            digest.add(&["token", &self.0]);
            digest.finish()
        })
    }

    pub fn into_owned(self) -> Token<'static> {
        Token(self.0.into_owned().into(), self.1)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Credential<'a> {
    None,
    Bearer(Token<'a>),
    /// Basic and the like, which are only forwarded to a Service with `access: open`.
    OtherScheme,
}

impl<'a> Credential<'a> {
    /// Denies a request whose credentials two servers could read differently.
    pub fn check_unambiguous(headers: &Headers) -> Result<(), Denial> {
        if headers.all(AUTHORIZATION).count() > 1 || headers.all(AUTHORIZATION).any(is_joined) {
            return Err(Denial::new(400, "the request has more than one Authorization header; send one"));
        }
        if subprotocols(headers).filter_map(bearer_subprotocol).count() > 1 {
            return Err(Denial::new(400, "the request has more than one bearer subprotocol; send one"));
        }
        Ok(())
    }

    /// The effective credential: `Authorization`, else the WebSocket subprotocol.
    pub fn of(headers: &'a Headers) -> Result<Self, Denial> {
        if let Some(value) = headers.all(AUTHORIZATION).next().map(<[u8]>::trim_ascii).filter(|v| !v.is_empty()) {
            let (scheme, rest) = value.split_at(value.iter().position(u8::is_ascii_whitespace).unwrap_or(value.len()));
            return if scheme.eq_ignore_ascii_case(b"bearer") {
                Token::new(std::str::from_utf8(rest.trim_ascii()).ok().map(Cow::from)).map(Self::Bearer)
            } else if rest.is_empty() || strip_prefix_ignore_case(scheme, b"bearer").is_some() {
                // This may be a hub token, so it must not be forwarded as another scheme.
                Err(Denial::new(401, "the Authorization header has no known form; write \"Bearer <token>\""))
            } else {
                Ok(Self::OtherScheme)
            };
        }
        let Some(encoded) = subprotocols(headers).find_map(bearer_subprotocol) else { return Ok(Self::None) };
        let text = BASE64URL.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        Token::new(text.map(Cow::from)).map(Self::Bearer)
    }
}

/// Envoy and other proxies may join two headers with a comma.
fn is_joined(value: &[u8]) -> bool {
    let is_bearer = |part: &[u8]| strip_prefix_ignore_case(part.trim_ascii(), b"bearer ").is_some();
    value.contains(&b',') && value.split(|&b| b == b',').any(is_bearer)
}

fn strip_prefix_ignore_case<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn subprotocols(headers: &Headers) -> impl Iterator<Item = &[u8]> {
    headers.all(SUBPROTOCOL).flat_map(|value| value.split(|&b| b == b',')).map(<[u8]>::trim_ascii)
}

fn bearer_subprotocol(protocol: &[u8]) -> Option<&[u8]> {
    strip_prefix_ignore_case(protocol, BEARER_SUBPROTOCOL)
}

/// Removes every bearer subprotocol, used or not, and keeps the others.
pub(crate) fn remove_bearer_subprotocols(headers: &Headers, edits: &mut Edits) {
    if subprotocols(headers).any(|protocol| bearer_subprotocol(protocol).is_some()) {
        edits.remove(SUBPROTOCOL);
        let kept: Vec<&[u8]> =
            subprotocols(headers).filter(|p| !p.is_empty() && bearer_subprotocol(p).is_none()).collect();
        if !kept.is_empty() {
            // Joined without spaces, so it cannot grow: an oversized field would close the shared HTTP/2 connection.
            edits.add(SUBPROTOCOL, kept.join(&b','));
        }
    }
}

/// A client certificate whose key the caller has proved at the handshake. Its chain is not verified yet.
pub(crate) struct ClientCert<'a> {
    /// SHA-256, in hexadecimal.
    pub hash: Cow<'a, str>,
    /// URL-encoded PEM.
    pub chain: Cow<'a, str>,
}

impl<'a> ClientCert<'a> {
    /// A browser presents its certificate for any page's request, so it is ignored on cross-origin requests (CSRF).
    pub fn of(request: &'a Request) -> Option<Self> {
        if !request.has_certificate || request.is_cross_origin() {
            return None;
        }
        let xfcc = request.headers.text(CLIENT_CERTIFICATE)?;
        let field = |key: &str| xfcc.split(';').find_map(|pair| pair.strip_prefix(key));
        Some(Self { hash: field("Hash=")?.into(), chain: field("Chain=")?.trim_matches('"').into() })
    }

    /// The rest of the chain. With `hash`, it identifies what was presented, and is cheaper to digest than all of it.
    pub fn intermediates(&self) -> &str {
        self.chain.split_once("-----END").map_or(&self.chain, |(_, rest)| rest)
    }

    pub fn into_owned(self) -> ClientCert<'static> {
        ClientCert { hash: self.hash.into_owned().into(), chain: self.chain.into_owned().into() }
    }
}

pub(crate) fn no_credential() -> Denial {
    Denial::new(401, "the request has no credential that the hub or this cluster accepts; send a bearer token")
}
