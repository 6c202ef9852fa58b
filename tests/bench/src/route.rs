//! The request paths to one cluster that are compared: the columns of the table.

use std::{fs, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use spokegate_tests::{Call, Client};

/// Relative to an API server.
pub const LIST: &str = "/api/v1/namespaces/demo/configmaps";
/// Relative to a gateway's URL for a cluster.
pub const SERVICE: &str = "/api/v1/namespaces/demo/services/http:bench:web/proxy-service";
/// cluster-proxy takes a port by its number only.
const PEER_SERVICE: &str = "/api/v1/namespaces/demo/services/http:bench:8080/proxy-service";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Variant {
    Direct,
    BareEnvoys,
    Skeleton,
    Spokegate,
    Peer,
}

impl Variant {
    pub const ALL: [Self; 5] = [Self::Direct, Self::BareEnvoys, Self::Skeleton, Self::Spokegate, Self::Peer];

    pub fn title(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::BareEnvoys => "two bare Envoys",
            Self::Skeleton => "skeleton",
            Self::Spokegate => "Spokegate",
            Self::Peer => "peer",
        }
    }
}

pub struct Route {
    pub variant: Variant,
    pub api: Endpoint,
    pub service: Endpoint,
    /// The processes whose CPU time is the cost of this variant.
    pub proxies: Vec<u32>,
}

impl Route {
    /// What another load generator needs. The token is one of the benchmark's own fleet.
    pub fn describe(&self) -> Value {
        let url = |endpoint: &Endpoint, path| format!("{}{}{path}", endpoint.origin, endpoint.prefix);
        let (list, service) = (url(&self.api, LIST), url(&self.service, "/bytes/1024"));
        json!({"way": self.variant, "list": list, "service": service, "headers": self.api.callers[0], "pids": self.proxies})
    }
}

pub type Headers = Vec<(&'static str, String)>;

/// A server, and the headers of each caller who calls it in turn.
#[derive(Clone)]
pub struct Endpoint {
    pub client: Client,
    /// Scheme, host and port.
    pub origin: String,
    pub prefix: String,
    pub callers: Vec<Headers>,
}

pub fn bearer(token: &str) -> Headers {
    vec![("Authorization", format!("Bearer {token}"))]
}

impl Endpoint {
    pub fn tls(client: Client, address: SocketAddr, token: &str) -> Self {
        Self { client, origin: format!("https://{address}"), prefix: String::new(), callers: vec![bearer(token)] }
    }

    pub fn plain(address: SocketAddr, caller: Headers) -> Self {
        Self {
            client: Client::plain(address),
            origin: format!("http://{address}"),
            prefix: String::new(),
            callers: vec![caller],
        }
    }

    pub fn with_prefix(&self, path: &str) -> Self {
        Self { prefix: format!("{}{path}", self.prefix), ..self.clone() }
    }

    pub fn with_callers(&self, callers: impl IntoIterator<Item = Headers>) -> Self {
        Self { callers: callers.into_iter().collect(), ..self.clone() }
    }

    /// As the first caller.
    pub fn call(&self, method: &str, path: &str) -> Call {
        let call = self.client.request(method, format!("{}{path}", self.prefix));
        self.callers[0].iter().fold(call, |call, (name, value)| call.header(name, value))
    }

    /// The length of a 200 response.
    pub async fn length_of(&self, path: &str) -> Result<usize> {
        let response = self.call("GET", path).send().await?;
        ensure!(response.status == 200, "GET {}{path}: {response:?}", self.prefix);
        Ok(response.body.len())
    }
}

/// Another gateway, from `PEER_URL`, `PEER_CA` and `PEER_TOKEN`.
pub async fn peer() -> Result<Option<Route>> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let Some(url) = variable("PEER_URL") else { return Ok(None) };
    let ca = variable("PEER_CA").context("PEER_URL needs PEER_CA, the file that verifies it")?;
    let ca = fs::read_to_string(&ca).with_context(|| format!("cannot read PEER_CA, {ca}"))?;
    let token =
        variable("PEER_TOKEN").context("PEER_URL needs PEER_TOKEN, a token that may list ConfigMaps in demo")?;

    let form = "PEER_URL must be a cluster's URL at the other gateway, such as https://host:9092/cluster1";
    let url: http::Uri = url.parse().context(form)?;
    let authority = url.authority().filter(|_| url.scheme_str() == Some("https")).context(form)?;
    let host = authority.host().trim_matches(['[', ']']);
    let mut addresses = tokio::net::lookup_host((host, url.port_u16().unwrap_or(443))).await.context(form)?;
    let address = addresses.by_ref().min().context("the host of PEER_URL has no address")?;
    let api = Endpoint {
        client: Client::tls(address, ca).server_name(host),
        origin: format!("https://{authority}"),
        prefix: url.path().trim_end_matches('/').into(),
        callers: vec![bearer(token.trim())],
    };
    api.length_of(LIST).await.context("the peer cannot list the ConfigMaps of the namespace demo")?;
    Ok(Some(Route { variant: Variant::Peer, service: api.with_prefix(PEER_SERVICE), api, proxies: Vec::new() }))
}
