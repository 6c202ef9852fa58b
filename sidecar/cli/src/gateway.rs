//! The gateway's address and CA: from flags, from a context that leads through it, or from the hub's ConfigMap.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Request;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::config::Cluster;
use spokegate_api::CA_CONFIG_MAP;
use spokegate_pki::bundle::{Certificate, read_chain};
use spokegate_types::names::{ClusterName, is_subdomain};

use crate::{
    client::{Retry, Transport, connect, status_code},
    client_config::{Server, read_data_or_file},
    destination::{Addressing, Destination, FLEET_PREFIX},
    hub::{Hub, UnusableContext},
};

#[derive(Default, clap::Args)]
pub struct GatewayArgs {
    /// The gateway's URL, in place of the one that the hub publishes
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// The CA that verifies the gateway, in place of the one that the hub publishes
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
}

// A subcommand's own arguments, and the gateway's. clap would take a doc comment for the subcommand's help.
#[derive(clap::Args)]
pub struct WithGateway<T: clap::Args> {
    #[command(flatten)]
    pub own: T,
    #[command(flatten)]
    pub gateway: GatewayArgs,
}

pub struct Gateway {
    /// With [`Addressing::Host`], its host is the domain, which need not resolve.
    pub server: Server,
    pub addressing: Addressing,
    /// A kubeconfig's cluster entry for it, but for `server`. Its CA is inline.
    pub settings: Cluster,
}

/// What is known of the gateway before the flags apply.
#[derive(Default)]
struct Found {
    url: Option<String>,
    /// Each cluster is also served as `<cluster>.<domain>`.
    domain: Option<String>,
    /// Whether `url` is of the domain, and so cannot be used with a path.
    is_by_host: bool,
    ca_pem: Option<Vec<u8>>,
    /// The settings that hold for `url` alone.
    tls: Cluster,
}

impl GatewayArgs {
    /// With both flags the context's server is not called: a user known only to the gateway has no access to the hub.
    pub fn is_complete(&self) -> bool {
        self.server.is_some() && self.certificate_authority.is_some()
    }

    pub fn names_server(&self) -> bool {
        self.server.is_some()
    }

    /// For a command that needs nothing else of the context's server.
    pub async fn find(&self, hub: &Hub) -> Result<Gateway> {
        let destination = if self.is_complete() { None } else { Some(Destination::of(hub).await?) };
        self.locate(hub, destination).await
    }

    /// `destination` is `None` if the flags say all.
    pub async fn locate(&self, hub: &Hub, destination: Option<Destination>) -> Result<Gateway> {
        Ok(self.resolve(hub, find(hub, destination).await?)?.0)
    }

    /// The gateway, and the same for URLs that name their cluster in the host.
    pub async fn locate_with_domain(&self, hub: &Hub, destination: Destination) -> Result<(Gateway, Gateway)> {
        let mut found = find(hub, Some(destination)).await?;
        if destination == Destination::Gateway(Addressing::Path) {
            found.domain = ask_for_domain(hub).await?;
        }
        let (gateway, domain) = self.resolve(hub, found)?;
        let host = domain.context("the hub publishes no domain; its admin sets the Helm value userServer.domain")?;
        let server = Server { host, ..gateway.server.clone() };
        let by_host = Gateway { server, addressing: Addressing::Host, settings: gateway.settings.clone() };
        Ok((gateway, by_host))
    }

    /// The gateway and its domain.
    fn resolve(&self, hub: &Hub, mut found: Found) -> Result<(Gateway, Option<String>)> {
        if let Some(url) = &self.server {
            (found.url, found.is_by_host, found.tls) = (Some(url.clone()), false, Cluster::default());
        }
        let advice = "pass --server, or have its admin set the Helm value userServer.url";
        let url = found.url.with_context(|| format!("the hub publishes no URL; {advice}"))?;
        let server = parse_url(&url).with_context(|| format!("{url:?} is no URL of a gateway"))?;
        if let Some(file) = &self.certificate_authority {
            found.ca_pem = Some(read_ca(file)?.into());
            found.tls.insecure_skip_tls_verify = None;
        }
        let own = &hub.config.cluster;
        let settings = Cluster {
            certificate_authority_data: found.ca_pem.map(|pem| BASE64_STANDARD.encode(pem)),
            proxy_url: own.proxy_url.clone(),
            // An exec plugin may take its settings from here.
            extensions: own.extensions.clone().filter(|_| hub.config.user.exec.is_some()),
            ..found.tls
        };
        let addressing = if found.is_by_host { Addressing::Host } else { Addressing::Path };
        Ok((Gateway { server, addressing, settings }, found.domain))
    }
}

async fn find(hub: &Hub, destination: Option<Destination>) -> Result<Found> {
    match destination {
        None => Ok(Found::default()),
        Some(Destination::ApiServer) => published(hub).await,
        Some(Destination::Gateway(addressing)) => in_context(hub, addressing),
    }
}

async fn published(hub: &Hub) -> Result<Found> {
    let (namespace, context) = (&hub.namespace, &hub.config.context);
    // Whoever can change the answer chooses where the credential goes.
    let (server, host) = (&hub.config.server, hub.config.server.bare_host());
    ensure!(
        server.is_https || host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()),
        "the context {context:?} has no TLS, so the gateway that it names cannot be trusted with a credential; begin \
         its server with https://, or pass --server and --certificate-authority"
    );
    let read = hub.request(hub.namespaced::<ConfigMap>()?.get(CA_CONFIG_MAP)).await;
    let mut published = read.map_err(|error| match status_code(&error) {
        Some(403 | 404) => error.context(format!(
            "cannot find the gateway in the ConfigMap {namespace}/{CA_CONFIG_MAP} of the context {context:?}; name the \
             hub's context with --context and its namespace with -n, or pass --server and --certificate-authority"
        )),
        _ => error,
    })?;
    let mut take = |key: &str| published.data.as_mut()?.remove(key).filter(|value| !value.is_empty());
    let ca_pem = take("ca.crt").map(|pem| normalize_ca(pem).map(Vec::from)).transpose();
    let ca_pem = ca_pem.with_context(|| format!("cannot use the CA in {CA_CONFIG_MAP}"))?;
    Ok(Found { url: take("url"), domain: take("domain"), ca_pem, ..Found::default() })
}

fn in_context(hub: &Hub, addressing: Addressing) -> Result<Found> {
    let (mut server, cluster) = (hub.config.server.origin(), &hub.config.cluster);
    let behind_proxy = || {
        let advice = "pass --server and --certificate-authority, or name the hub's context with --context";
        anyhow!("the context {:?} reaches the gateway through a reverse proxy; {advice}", hub.config.context)
    };
    let path = &hub.config.server.path;
    ensure!(server.is_https && (path.matches('/').count() <= 1 || path.starts_with(FLEET_PREFIX)), behind_proxy());
    let is_by_host = addressing == Addressing::Host;
    if is_by_host {
        let domain = server.host.split_once('.').filter(|_| server.bare_host().parse::<IpAddr>().is_err());
        server.host = domain.ok_or_else(behind_proxy)?.1.into();
    }
    let (data, file) = (cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref());
    Ok(Found {
        url: Some(server.to_string()),
        domain: is_by_host.then_some(server.host),
        is_by_host,
        ca_pem: read_data_or_file("certificate-authority", data, file)?,
        tls: Cluster {
            tls_server_name: cluster.tls_server_name.clone(),
            insecure_skip_tls_verify: cluster.insecure_skip_tls_verify,
            ..Cluster::default()
        },
    })
}

/// The gateway names its domain to a client that has dropped the cluster from the path.
async fn ask_for_domain(hub: &Hub) -> Result<Option<String>> {
    let client = connect(&hub.config.server.origin(), &hub.config.cluster, None, Retry::Never)?;
    let answer = hub.request(client.request_text(Request::get("/api").body(Vec::new())?)).await;
    match answer {
        Err(error) if status_code(&error).is_none() => Err(error),
        answer => {
            let message = answer.unwrap_or_else(|refusal| refusal.to_string());
            let domain = message.split_once("https://<cluster>.").map(|(_, domain)| domain.to_owned());
            Ok(domain.filter(|domain| is_subdomain(domain)))
        }
    }
}

/// Rewrites PEM as people paste it in the form that kubectl reads.
pub fn normalize_ca(pem: impl AsRef<[u8]>) -> Result<String> {
    Ok(read_chain(pem)?.iter().map(Certificate::to_pem).collect())
}

pub fn read_ca(file: &Path) -> Result<String> {
    let pem = std::fs::read(file).map_err(anyhow::Error::from).and_then(normalize_ca);
    pem.with_context(|| format!("cannot use {}", file.display()))
}

/// As a person types it: the scheme may be left out, and the host be in any letter case.
pub fn parse_typed_url(url: &str) -> Result<Server> {
    let url = url.trim().to_ascii_lowercase();
    parse_url(&if url.contains("://") { url } else { format!("https://{url}") })
}

pub fn parse_url(url: &str) -> Result<Server> {
    let server: Server = url.trim().parse()?;
    ensure!(server.is_https, "it must begin https://");
    ensure!(server.path.is_empty() && !url.contains('?'), "it must have no path");
    ensure!(server.userinfo.is_none(), "it must be a host and a port");
    Ok(server)
}

impl Gateway {
    /// With no `ca_pem`, the system's CAs verify it.
    pub fn at(server: &Server, ca_pem: Option<&str>) -> Self {
        let certificate_authority_data = ca_pem.map(|pem| BASE64_STANDARD.encode(pem));
        let settings = Cluster { certificate_authority_data, ..Cluster::default() };
        Self { server: server.clone(), addressing: Addressing::Path, settings }
    }

    /// Where the hub itself answers, which it does under every name of its domain.
    pub fn origin(&self) -> Server {
        match self.addressing {
            Addressing::Path => self.server.clone(),
            Addressing::Host => Server { host: format!("fleet.{}", self.server.host), ..self.server.clone() },
        }
    }

    /// To `server`, which is one of this gateway's, with the context's credential.
    pub fn transport(&self, hub: &Hub, server: &Server) -> Result<Transport> {
        let entry = self.cluster_entry(server);
        let transport = Transport::new(server, &entry, Some(hub.credentials.for_cluster(&entry)));
        transport.with_context(|| UnusableContext(hub.config.context.clone()))
    }

    /// Where a cluster is served.
    pub fn server_for(&self, cluster: &ClusterName) -> Server {
        match self.addressing {
            Addressing::Path => Server { path: format!("/{cluster}"), ..self.server.clone() },
            Addressing::Host => Server { host: format!("{cluster}.{}", self.server.host), ..self.server.clone() },
        }
    }

    pub fn cluster_entry(&self, server: &Server) -> Cluster {
        Cluster { server: Some(server.to_string()), ..self.settings.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gateway_url_must_be_https_host_and_optional_port() {
        assert_eq!(parse_url("https://gate.example:443/\n").unwrap().authority(), "gate.example");
        assert_eq!(parse_url("https://[::1]:9092").unwrap().authority(), "[::1]:9092");
        for url in ["gate.example", "http://gate.example", "https://gate.example/cluster1", "https://gate:99999", ""] {
            assert!(parse_url(url).is_err(), "{url}");
        }
    }
}
