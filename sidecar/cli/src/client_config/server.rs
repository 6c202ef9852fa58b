//! The `server` of a kubeconfig's cluster.

use std::{fmt, path::Path, str::FromStr};

use http::{Uri, uri::Authority};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use secrecy::SecretString;

use super::files::clean;

const ESCAPED_IN_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'%').add(b'?').add(b'#');

#[derive(Clone)]
pub struct Server {
    pub is_https: bool,
    /// An IPv6 address is in brackets.
    pub host: String,
    pub port: u16,
    /// Empty, or with a slash before each segment.
    pub path: String,
    /// The URL's `user:password`.
    pub userinfo: Option<SecretString>,
}

/// No variant quotes the URL, which may hold a password.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ServerError {
    #[error("it must begin with https:// or http://")]
    Scheme,
    #[error("it must have a host, and a port of at most 65535")]
    Authority,
    #[error("its path is not valid in a URL")]
    Path,
}

impl FromStr for Server {
    type Err = ServerError;

    fn from_str(text: &str) -> Result<Self, ServerError> {
        let text = text.split(['?', '#']).next().unwrap_or_default();
        let (scheme, rest) = text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let is_https = match scheme.map(str::to_ascii_lowercase).as_deref() {
            Some("https") => true,
            Some("http") => false,
            // client-go chooses the scheme before it looks at the TLS settings, so those make no difference.
            None if path.len() <= 1 => false,
            _ => return Err(ServerError::Scheme),
        };
        let (userinfo, authority) = authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
        let parsed: Authority = authority.parse().map_err(|_| ServerError::Authority)?;
        let port = match authority.strip_prefix(parsed.host()).filter(|_| !parsed.host().is_empty()) {
            Some("" | ":") if is_https => 443,
            Some("" | ":") => 80,
            Some(_) => parsed.port_u16().ok_or(ServerError::Authority)?,
            None => return Err(ServerError::Authority),
        };
        let path = clean(Path::new(&*percent_decode_str(path).decode_utf8_lossy())).to_string_lossy().into_owned();
        let path = path.replace(std::path::MAIN_SEPARATOR, "/");
        let server = Self {
            is_https,
            host: parsed.host().into(),
            port,
            path: utf8_percent_encode(path.trim_end_matches('/'), ESCAPED_IN_PATH).to_string(),
            userinfo: userinfo.map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned().into()),
        };
        server.to_string().parse::<Uri>().map_err(|_| ServerError::Path)?;
        Ok(server)
    }
}

impl Server {
    /// The host as DNS and TLS take it.
    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// Without the scheme's default port.
    pub fn authority(&self) -> String {
        match (self.is_https, self.port) {
            (true, 443) | (false, 80) => self.host.clone(),
            (_, port) => format!("{}:{port}", self.host),
        }
    }

    pub fn origin(&self) -> Self {
        Self { path: String::new(), ..self.clone() }
    }
}

/// Without the user and password.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", if self.is_https { "https" } else { "http" }, self.authority(), self.path)
    }
}
