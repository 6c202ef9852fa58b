//! Parses the cluster and the Service from a URL. Nothing is decoded or normalized, so what is authorized is routed.

use std::borrow::Cow;

use spokegate_types::{
    config::{Port, Scheme},
    names::{ClusterName, NameError, is_label},
};

use crate::{
    request::split_query,
    status::{Denial, quote},
};

#[derive(Debug, PartialEq)]
pub(crate) struct ClusterUrl<'a> {
    pub cluster: ClusterName,
    /// `/<cluster>`, or nothing if the host names the cluster.
    pub prefix: &'a str,
    /// The URL as the managed cluster gets it.
    pub rest: Cow<'a, str>,
}

impl<'a> ClusterUrl<'a> {
    pub fn parse(url: &'a str, authority: &str, domain: Option<&str>) -> Result<Self, Denial> {
        if let Some(name) = domain.and_then(|domain| subdomain(authority, domain)) {
            return Ok(Self { cluster: cluster(&name, None)?, prefix: "", rest: url.into() });
        }
        let end = url[1..].find(['/', '?']).map_or(url.len(), |at| at + 1);
        let (prefix, rest) = url.split_at(end);
        Ok(Self { cluster: cluster(&prefix[1..], domain)?, prefix, rest: with_leading_slash(rest) })
    }
}

pub(crate) fn subdomain(authority: &str, domain: &str) -> Option<String> {
    let host = authority.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
    Some(host.strip_suffix(&domain.to_ascii_lowercase())?.strip_suffix('.')?.into())
}

fn cluster(name: &str, domain: Option<&str>) -> Result<ClusterName, Denial> {
    name.parse().map_err(|error| match error {
        NameError::Reserved(_) => {
            let workaround = match domain {
                Some(domain) => format!("use https://<cluster>.{domain}"),
                None => "set the Helm value userServer.domain and use https://<cluster>.<domain>".into(),
            };
            let hint = "The server URL is https://<gateway>/<cluster>; if your client drops that prefix";
            Denial::new(400, format!("{error}. {hint}, {workaround}"))
        }
        _ => {
            Denial::new(400, format!("{} is not a cluster name: {error}. Use https://<gateway>/<cluster>", quote(name)))
        }
    })
}

fn with_leading_slash(rest: &str) -> Cow<'_, str> {
    if rest.starts_with('/') { rest.into() } else { format!("/{rest}").into() }
}

#[derive(Debug, PartialEq)]
pub(crate) struct ServiceUrl<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub scheme: Scheme,
    pub port: Option<Port>,
    /// `[scheme:]name[:port]`, as typed.
    pub segment: &'a str,
    /// The URL up to and including `proxy-service`.
    pub prefix: &'a str,
    /// The URL as the Service gets it.
    pub rest: Cow<'a, str>,
}

impl<'a> ServiceUrl<'a> {
    /// Parses a URL without its cluster prefix. `None` means that it is for the API server.
    pub fn parse(url: &'a str) -> Result<Option<Self>, Denial> {
        const START: &str = "/api/v1/namespaces/";
        let Some(tail) = split_query(url).0.strip_prefix(START) else { return Ok(None) };
        let mut segments = tail.split('/');
        let [Some(namespace), Some("services"), Some(segment), Some("proxy-service")] =
            std::array::from_fn(|_| segments.next())
        else {
            return Ok(None);
        };
        let malformed = || {
            let form = "/api/v1/namespaces/<namespace>/services/<[scheme:]name[:port]>/proxy-service";
            let given = quote(&format!("{namespace}/{segment}"));
            Denial::new(400, format!("{given} does not name a Service. Use {form}, in lower case and not encoded"))
        };
        let (scheme, name, port) = parse_segment(segment).filter(|_| is_label(namespace)).ok_or_else(malformed)?;
        let length = START.len() + namespace.len() + "/services/".len() + segment.len() + "/proxy-service".len();
        let (prefix, rest) = url.split_at(length);
        Ok(Some(Self { namespace, name, scheme, port, segment, prefix, rest: with_leading_slash(rest) }))
    }

    /// The Service's in-cluster DNS name.
    pub fn host(&self) -> String {
        [self.name, ".", self.namespace, ".svc"].concat()
    }
}

fn parse_segment(segment: &str) -> Option<(Scheme, &str, Option<Port>)> {
    let (scheme, name, port) = match *segment.split(':').collect::<Vec<_>>() {
        [name] => ("", name, ""),
        [scheme @ ("http" | "https"), name] if !is_number(name) => (scheme, name, ""),
        [name, port] => ("", name, port),
        [scheme, name, port] => (scheme, name, port),
        _ => return None,
    };
    let scheme = match scheme {
        "" | "https" => Scheme::Https,
        "http" => Scheme::Http,
        _ => return None,
    };
    let port = match port {
        "" => None,
        _ if port.starts_with('0') && is_number(port) => return None,
        _ if is_number(port) => Some(Port::Number(port.parse().ok()?)),
        _ if is_label(port) => Some(Port::Name(port.into())),
        _ => return None,
    };
    is_label(name).then_some((scheme, name, port))
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_digit())
}
