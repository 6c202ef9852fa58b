//! Chooses the proxy for a server as Go does: `proxy-url`, or else the environment.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ipnet::IpNet;
use kube::config::Cluster;

use crate::client_config::Server;

/// It does not quote the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not http://, https:// or socks5://, followed by [user:password@]host[:port]")]
pub struct ProxyError(&'static str);

pub fn proxy_for(server: &Server, cluster: &Cluster) -> Result<Option<Intercept>, ProxyError> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()].into_iter().flat_map(std::env::var).find(|value| !value.is_empty())
    };
    let name = if server.is_https { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let (source, url) = match (&cluster.proxy_url, variable(name)) {
        (Some(url), _) => ("proxy-url", url.clone()),
        (None, Some(url)) if !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => (name, url),
        _ => return Ok(None),
    };
    parse(&url).map(Some).ok_or(ProxyError(source))
}

fn parse(url: &str) -> Option<Intercept> {
    // Only the last `@` ends the password.
    let url = url.replacen('@', "%40", url.matches('@').count().saturating_sub(1));
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", &url));
    let (scheme, authority) = (scheme.to_ascii_lowercase(), rest.split('/').next()?);
    let default_port = match scheme.as_str() {
        "http" => 80,
        "https" => 443,
        "socks5" | "socks5h" => 1080,
        _ => return None,
    };
    let has_port = authority.rsplit(['@', ']']).next()?.contains(':');
    let url =
        if has_port { format!("{scheme}://{authority}") } else { format!("{scheme}://{authority}:{default_port}") };
    let proxy = Matcher::builder().https(url).build().intercept(&Uri::from_static("https://any.invalid"))?;
    proxy.uri().port().is_some().then_some(proxy)
}

fn is_exempt(server: &Server, no_proxy: &str) -> bool {
    let host = server.bare_host().to_ascii_lowercase();
    let address = host.parse::<IpAddr>().ok();
    let matches = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
            return address.is_some_and(|address| network.contains(&address));
        }
        let (name, port) = entry.rsplit_once(':').unwrap_or((entry, ""));
        let name = name.trim_matches(['[', ']']);
        let is_match = match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
            (Some(address), _) => name.parse() == Ok(address),
            (None, Some(domain)) => host.ends_with(&format!(".{domain}")),
            (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        };
        entry == "*" || (is_match && (port.is_empty() || port == server.port.to_string()))
    };
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || no_proxy.to_ascii_lowercase().split(',').map(str::trim).any(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_matches_as_in_go() {
        let list = " .svc, *.corp.example,10.0.0.0/8,hub.example:6443,fd00::1,[fd00::2]:443,Other.Example,,bad/entry";
        for (authority, expected) in [
            ("localhost:6443", true),
            ("127.0.0.2", true),
            ("[::1]", true),
            ("hub.spokegate.svc", true),
            ("svc", false),
            ("a.corp.example", true),
            ("corp.example", false),
            ("10.1.2.3:6443", true),
            ("192.0.2.1", false),
            ("hub.example:6443", true),
            ("hub.example", false),
            ("[fd00::1]:6443", true),
            ("[fd00::2]", true),
            ("[fd00::2]:6443", false),
            ("a.OTHER.example", true),
            ("another.example", false),
        ] {
            let server = format!("https://{authority}").parse().unwrap();
            assert_eq!(is_exempt(&server, list), expected, "{authority}");
            assert!(is_exempt(&server, "a,*"));
        }
    }

    #[test]
    fn a_proxy_has_its_schemes_default_port() {
        for (url, expected) in [
            ("proxy:3128", Some("http://proxy:3128/")),
            ("HTTPS://me:p@ss@proxy/", Some("https://proxy:443/")),
            ("socks5://[fd00::1]", Some("socks5://[fd00::1]:1080/")),
            ("socks4://proxy", None),
            ("http://proxy:port", None),
        ] {
            assert_eq!(parse(url).map(|proxy| proxy.uri().to_string()).as_deref(), expected, "{url}");
        }
    }
}
