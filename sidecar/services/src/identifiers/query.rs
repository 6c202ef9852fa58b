//! Parses and prints agent identifiers.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;
use spokegate_types::names::is_subdomain;

/// One claim on destinations. It is normalized, so that equal claims compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Identifier {
    Host(String),
    Address(IpAddr),
    Cidr(IpNet),
    /// Names an agent, and matches no dial.
    Uid(String),
    /// Gets the dials that no other identifier matches.
    DefaultRoute,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdentifierError {
    #[error("{0:?} is no type of identifier; use host, ipv4, ipv6, cidr, uid or default-route")]
    Type(String),
    #[error("the {kind} identifier {value:?} must be {expected}")]
    Value { kind: String, value: String, expected: &'static str },
}

impl Identifier {
    /// The identifier that names exactly this host of a dial, if the host is well formed.
    pub fn of_host(host: &str) -> Option<Self> {
        if let Ok(address) = host.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        match name.parse() {
            Ok(address) => Some(Self::Address(address)),
            Err(_) => is_subdomain(&name).then_some(Self::Host(name)),
        }
    }

    /// `None` for `default-route=false`, which claims nothing.
    fn from_pair(kind: &str, value: &str) -> Result<Option<Self>, IdentifierError> {
        let (identifier, expected) = match kind {
            "host" => (Self::of_host(value), "a DNS name with no port"),
            "ipv4" => (value.parse::<Ipv4Addr>().ok().and(Self::of_host(value)), "an IPv4 address"),
            "ipv6" => (value.parse::<Ipv6Addr>().ok().and(Self::of_host(value)), "an IPv6 address"),
            "cidr" => (value.parse::<IpNet>().ok().map(|net| Self::Cidr(net.trunc())), "a network such as 10.0.0.0/8"),
            "uid" => ((1..=253).contains(&value.len()).then(|| Self::Uid(value.into())), "1 to 253 bytes long"),
            "default-route" => match value.to_ascii_lowercase().as_str() {
                "true" | "t" | "1" => (Some(Self::DefaultRoute), ""),
                "false" | "f" | "0" => return Ok(None),
                _ => (None, "true or false"),
            },
            _ => return Err(IdentifierError::Type(truncate(kind))),
        };
        let invalid = || IdentifierError::Value { kind: kind.into(), value: truncate(value), expected };
        identifier.map(Some).ok_or_else(invalid)
    }

    /// Whether a dial to `host`, as [`Self::of_host`] gives it, falls under this identifier.
    pub fn covers(&self, host: &Self) -> bool {
        match (self, host) {
            (Self::DefaultRoute, _) => true,
            (Self::Cidr(net), Self::Address(address)) => net.contains(address),
            _ => self == host,
        }
    }
}

/// Enough of a user's text to recognise it in a message.
pub fn truncate(text: &str) -> String {
    text.chars().take(80).collect()
}

impl fmt::Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(name) => write!(f, "host={name}"),
            Self::Address(IpAddr::V4(address)) => write!(f, "ipv4={address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "ipv6={address}"),
            Self::Cidr(net) => write!(f, "cidr={net}"),
            Self::Uid(uid) => write!(f, "uid={}", form_urlencoded::byte_serialize(uid.as_bytes()).collect::<String>()),
            Self::DefaultRoute => f.write_str("default-route=true"),
        }
    }
}

/// The identifiers of one agent, in the order given, each once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identifiers(pub(super) Vec<Identifier>);

impl Identifiers {
    /// Reads each pair of a query on its own, so that an invalid one does not affect the others.
    pub fn parse_each(query: &str) -> impl Iterator<Item = Result<Identifier, IdentifierError>> {
        query
            .split('&')
            .flat_map(|pair| form_urlencoded::parse(pair.trim().as_bytes()))
            .filter_map(|(kind, value)| Identifier::from_pair(&kind, &value).transpose())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Identifier> {
        self.0.iter()
    }
}

impl FromIterator<Identifier> for Identifiers {
    fn from_iter<I: IntoIterator<Item = Identifier>>(identifiers: I) -> Self {
        let mut seen = std::collections::BTreeSet::new();
        Self(identifiers.into_iter().filter(|identifier| seen.insert(identifier.clone())).collect())
    }
}

impl FromStr for Identifiers {
    type Err = IdentifierError;
    fn from_str(query: &str) -> Result<Self, IdentifierError> {
        Self::parse_each(query).collect()
    }
}

impl fmt::Display for Identifiers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Identifier::to_string).collect::<Vec<_>>().join("&"))
    }
}
