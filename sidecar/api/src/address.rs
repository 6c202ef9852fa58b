//! A `host:port`, validated once so that it is safe in a request line, a header and a log.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};

/// The maximum length of a DNS name.
const MAX_HOST_LEN: usize = 253;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("an address is host:port, with no scheme or path, such as hub.example.com:8091")]
    Shape,
    #[error("the host of an address is a DNS name, an IPv4 address or an IPv6 address in brackets")]
    Host,
    #[error("the port of an address is a number from 1 to 65535")]
    Port,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// `host` is a name or an IP address, without brackets. Its letter case is kept.
    pub fn new(host: impl Into<String>, port: u16) -> Result<Self, AddressError> {
        let host = host.into();
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'-' | b'_'))
        };
        let is_name = host.len() <= MAX_HOST_LEN && host.strip_suffix('.').unwrap_or(&host).split('.').all(is_label);
        if !is_name && host.parse::<IpAddr>().is_err() {
            Err(AddressError::Host)
        } else if port == 0 {
            Err(AddressError::Port)
        } else {
            Ok(Self { host, port })
        }
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn server_name(&self) -> std::io::Result<ServerName<'static>> {
        ServerName::try_from(self.host.clone()).map_err(std::io::Error::other)
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (host, port) = text.trim().rsplit_once(':').filter(|_| !text.contains('/')).ok_or(AddressError::Shape)?;
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
            None if !host.contains(':') => host,
            _ => return Err(AddressError::Host),
        };
        let digits = port.bytes().all(|b| b.is_ascii_digit());
        Self::new(host, port.parse().ok().filter(|_| digits).ok_or(AddressError::Port)?)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn invalid_addresses_report_the_invalid_part() {
        for (text, error) in [
            ("hub.example.com", AddressError::Shape),
            ("https://hub.example.com:8091", AddressError::Shape),
            ("::1:8091", AddressError::Host),
            ("[hub]:8091", AddressError::Host),
            ("user@hub:8091", AddressError::Host),
            ("a..b:8091", AddressError::Host),
            (":8091", AddressError::Host),
            ("hub:0", AddressError::Port),
            ("hub:+80", AddressError::Port),
            ("hub:65536", AddressError::Port),
        ] {
            assert_eq!(text.parse::<Address>(), Err(error), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded(256))]

        #[test]
        fn socket_address_round_trips(ip: IpAddr, port in 1u16..) {
            let address = Address::from(SocketAddr::new(ip, port));
            prop_assert_eq!(SocketAddr::new(ip, port).to_string().parse(), Ok(address));
        }

        #[test]
        fn parsed_address_is_a_valid_uri_authority(text in r"[a-bA1.:\[\]@/ \r\n_-]{1,6}:[0-9]{1,5}") {
            let outcome = text.parse::<Address>();
            prop_assume!(outcome.is_ok());
            let address = outcome.unwrap();
            let authority: http::uri::Authority = address.to_string().parse().unwrap();
            prop_assert_eq!(authority.port_u16(), Some(address.port()));
            prop_assert_eq!(authority.as_str().parse(), Ok(address));
        }
    }
}
