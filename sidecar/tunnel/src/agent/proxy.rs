//! Egress from a managed cluster: direct, or through `HTTPS_PROXY`.

use std::{io, sync::Arc};

use http::{HeaderValue, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use rustls::{ClientConfig, RootCertStore};
use spokegate_api::Address;
use spokegate_pki::bundle::read_chain;

use crate::{
    http_connect::{HttpConnectError, http_connect},
    link::Link,
    net, protocol,
    stream::Io,
};

/// None of these quotes the URL, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProxyError {
    #[error(
        "HTTPS_PROXY is not http://[user:password@]host[:port] or the same with https; \
         percent-encode any special character of the password"
    )]
    Url,
    #[error("the proxy's CA is not PEM certificates; each starts with -----BEGIN CERTIFICATE-----")]
    Ca,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum EgressError {
    #[error("{0}; check the address, and that this cluster may dial out to it")]
    Direct(io::Error),
    #[error("the proxy {0}: {1}")]
    Proxy(Address, ProxyConnectError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ProxyConnectError {
    #[error("{0}; check HTTPS_PROXY")]
    Tcp(io::Error),
    #[error(transparent)]
    ServerName(io::Error),
    #[error("{0}; give its CA in the value proxy.ca")]
    Tls(io::Error),
    #[error("{0}; put a user and password that it accepts in HTTPS_PROXY")]
    Unauthenticated(HttpConnectError),
    #[error("{0}; it must allow CONNECT to {1}, or list the hub in NO_PROXY")]
    Connect(HttpConnectError, Address),
}

#[derive(Clone, Debug, Default)]
pub struct Proxy {
    server: Option<ProxyServer>,
    /// The entries of `NO_PROXY`, each with the one port that it is for, if any.
    no_proxy: Vec<(String, Option<u16>)>,
}

#[derive(Clone, Debug)]
struct ProxyServer {
    address: Address,
    /// Marked sensitive, so `Debug` hides it.
    authorization: Option<HeaderValue>,
    tls: Option<Arc<ClientConfig>>,
}

impl Proxy {
    pub fn none() -> Self {
        Self::default()
    }

    /// The first two fall back on the environment variables of their names, in either letter case.
    /// `ca_pem` verifies an `https://` proxy, besides the system's roots.
    pub fn new(https_proxy: Option<&str>, no_proxy: Option<&str>, ca_pem: Option<&str>) -> Result<Self, ProxyError> {
        let setting = |given: Option<&str>, variable: &str| {
            let inherited = [variable.into(), variable.to_lowercase()].into_iter().flat_map(std::env::var);
            given.map(String::from).into_iter().chain(inherited).find(|text| !text.trim().is_empty())
        };
        let server =
            setting(https_proxy, "HTTPS_PROXY").map(|url| ProxyServer::parse(url.trim(), ca_pem)).transpose()?;
        Ok(Self { server, no_proxy: parse_no_proxy(&setting(no_proxy, "NO_PROXY").unwrap_or_default()) })
    }

    fn server_for(&self, destination: &Address) -> Option<&ProxyServer> {
        let server = self.server.as_ref()?;
        let applies = |port: &Option<u16>| port.is_none_or(|port| port == destination.port());
        let hosts: Vec<&str> =
            self.no_proxy.iter().filter(|(_, port)| applies(port)).map(|(host, _)| &**host).collect();
        let matcher = Matcher::builder().https(server.address.to_string()).no(hosts.join(",")).build();
        matcher.intercept(&format!("https://{destination}").parse().ok()?).filter(|_| !hosts.contains(&"*"))?;
        Some(server)
    }

    pub(super) async fn connect(&self, destination: &Address, link: &Link) -> Result<Box<dyn Io>, EgressError> {
        let Some(server) = self.server_for(destination) else {
            return Ok(Box::new(connect_tcp(destination, link).await.map_err(EgressError::Direct)?));
        };
        server.connect(destination, link).await.map_err(|e| EgressError::Proxy(server.address.clone(), e))
    }
}

async fn connect_tcp(address: &Address, link: &Link) -> io::Result<impl Io + use<>> {
    Ok(link.sizing(net::connect(address).await?))
}

/// Also accepts Go's syntax, since one value serves a whole cluster.
fn parse_no_proxy(list: &str) -> Vec<(String, Option<u16>)> {
    list.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|entry| !entry.is_empty())
        .map(|entry| {
            let entry = entry.strip_prefix("*.").unwrap_or(entry);
            match entry.trim_start_matches('.').parse::<Address>() {
                Ok(address) => (address.host().into(), Some(address.port())),
                Err(_) => (entry.trim_matches(['[', ']']).into(), None),
            }
        })
        .collect()
}

impl ProxyServer {
    fn parse(url: &str, ca_pem: Option<&str>) -> Result<Self, ProxyError> {
        // Only the last `@` ends the password.
        let url = url.replacen('@', "%40", url.matches('@').count().saturating_sub(1));
        let found = Matcher::builder().https(url).build().intercept(&Uri::from_static("https://hub.invalid"));
        let found = found.ok_or(ProxyError::Url)?;
        let uri = found.uri();
        let (port, tls) = match uri.scheme_str() {
            Some("http") => (80, None),
            Some("https") => (443, Some(tls_config(ca_pem)?)),
            _ => return Err(ProxyError::Url),
        };
        let authority = uri.authority().ok_or(ProxyError::Url)?;
        let address = if authority.host() == authority { format!("{authority}:{port}") } else { authority.to_string() };
        let address = address.parse().map_err(|_| ProxyError::Url)?;
        Ok(Self { address, authorization: found.basic_auth().cloned(), tls })
    }

    async fn connect(&self, destination: &Address, link: &Link) -> Result<Box<dyn Io>, ProxyConnectError> {
        let tcp = connect_tcp(&self.address, link).await.map_err(ProxyConnectError::Tcp)?;
        let io: Box<dyn Io> = match &self.tls {
            Some(tls) => {
                let name = self.address.server_name().map_err(ProxyConnectError::ServerName)?;
                let tls = protocol::connector(tls, &[b"http/1.1"]).connect(name, tcp).await;
                Box::new(tls.map_err(ProxyConnectError::Tls)?)
            }
            None => Box::new(tcp),
        };
        match http_connect(io, destination, self.authorization.as_ref()).await {
            Ok(io) => Ok(Box::new(io)),
            Err(e @ HttpConnectError::Status(StatusCode::PROXY_AUTHENTICATION_REQUIRED)) => {
                Err(ProxyConnectError::Unauthenticated(e))
            }
            Err(e) => Err(ProxyConnectError::Connect(e, destination.clone())),
        }
    }
}

fn tls_config(ca_pem: Option<&str>) -> Result<Arc<ClientConfig>, ProxyError> {
    let mut roots = RootCertStore::empty();
    if let Some(pem) = ca_pem.filter(|pem| !pem.trim().is_empty()) {
        for certificate in read_chain(pem).map_err(|_| ProxyError::Ca)? {
            roots.add(certificate.der().into()).map_err(|_| ProxyError::Ca)?;
        }
    }
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(|_| ProxyError::Ca)?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn no_proxy_matches_as_in_curl_and_go() {
        let list = " .svc, *.corp.example\n10.0.0.0/8,hub.example:8091,[fd00::1] ,Other.Example,";
        let proxy = Proxy::new(Some("proxy:3128"), Some(list), None).unwrap();
        for (destination, proxied) in [
            ("hub.spokegate.svc:8091", false),
            ("a.corp.example:443", false),
            ("10.1.2.3:8091", false),
            ("hub.example:8091", false),
            ("[fd00::1]:8091", false),
            ("other.example:1", false),
            ("hub.example:443", true),
            ("notcorp.example:443", true),
            ("192.0.2.1:8091", true),
        ] {
            assert_eq!(proxy.server_for(&destination.parse().unwrap()).is_some(), proxied, "{destination}");
        }
        let never = Proxy::new(Some("proxy:3128"), Some("*"), None).unwrap();
        assert!(never.server_for(&"192.0.2.1:8091".parse().unwrap()).is_none());
    }

    #[test]
    fn invalid_proxy_is_an_error_not_a_direct_dial() {
        for url in ["socks5://proxy:1080", "ftp://proxy", "http://proxy:port", "http://a:b/c@proxy", "http://", "a b"] {
            assert_eq!(ProxyServer::parse(url, None).unwrap_err(), ProxyError::Url, "{url}");
        }
        assert_eq!(ProxyServer::parse("https://proxy", Some("MIIB")).unwrap_err(), ProxyError::Ca);
    }

    #[test]
    fn ca_pem_tolerates_bom_whitespace_and_comments() {
        let pem = rcgen::generate_simple_self_signed(["proxy".into()]).unwrap().cert.pem();
        for pasted in [format!("\u{feff}{pem}"), pem.replace('\n', "\r\n  "), format!("# ours\n{}", pem.trim())] {
            assert_eq!(ProxyServer::parse("https://proxy", Some(&pasted)).unwrap().address.port(), 443);
        }
    }

    proptest! {
        #![proptest_config(crate::proptest_config())]

        #[test]
        fn password_is_sent_to_the_proxy_and_hidden_from_debug(password in "secret[a-z@!$]{1,8}") {
            let server = ProxyServer::parse(&format!("http://me:{password}@proxy:3128/"), None).unwrap();
            let encoded = BASE64_STANDARD.encode(format!("me:{password}"));
            let debug = format!("{server:?}");
            prop_assert!(!debug.contains("secret") && !debug.contains(&encoded));
            prop_assert_eq!(server.address.to_string(), "proxy:3128");
            prop_assert_eq!(server.authorization.unwrap(), format!("Basic {encoded}"));
        }
    }
}
