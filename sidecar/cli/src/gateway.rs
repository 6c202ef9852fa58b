//! The gateway's address and CA, from the hub's ConfigMap or from flags.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use http::Uri;
use k8s_openapi::api::core::v1::ConfigMap;
use spokegate_pki::bundle::{Certificate, read_chain};
use spokegate_types::names::ClusterName;

use crate::hub::{Hub, status_code};

const CA_CONFIG_MAP: &str = "spokegate-ca";

#[derive(clap::Args)]
pub struct GatewayArgs {
    /// The gateway's URL, in place of the one that the hub publishes
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// The CA that verifies the gateway, in place of the one that the hub publishes
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
}

pub struct Gateway {
    pub host: String,
    pub port: u16,
    /// Empty if the system's roots verify it.
    pub roots: Vec<Certificate>,
    /// Each cluster is also served as `<cluster>.<domain>`.
    pub domain: Option<String>,
}

impl GatewayArgs {
    /// With both flags the hub's API server is not called: a user known only to the gateway has no access to it.
    pub fn is_complete(&self) -> bool {
        self.server.is_some() && self.certificate_authority.is_some()
    }

    /// No flag gives the domain, so `needs_domain` always reads the ConfigMap.
    pub async fn locate(&self, hub: &Hub, needs_domain: bool) -> Result<Gateway> {
        let mut published =
            if self.is_complete() && !needs_domain { ConfigMap::default() } else { published(hub).await? };
        let mut take = |key: &str| published.data.as_mut()?.remove(key).filter(|value| !value.is_empty());
        let url = self.server.clone().or_else(|| take("url"));
        let url = url.context("the hub publishes no URL; set the Helm value userServer.url, or pass --server")?;
        let (host, port) = host_and_port(&url).with_context(|| format!("{url:?} is no URL of a gateway"))?;
        let roots = match (&self.certificate_authority, take("ca.crt")) {
            (Some(file), _) => (std::fs::read(file).map_err(anyhow::Error::from))
                .and_then(|pem| Ok(read_chain(pem)?))
                .with_context(|| format!("cannot use {}", file.display()))?,
            (None, Some(pem)) => read_chain(pem).with_context(|| format!("cannot use the CA in {CA_CONFIG_MAP}"))?,
            (None, None) => Vec::new(),
        };
        Ok(Gateway { host, port, roots, domain: take("domain") })
    }
}

async fn published(hub: &Hub) -> Result<ConfigMap> {
    let namespace = &hub.namespace;
    hub.request(hub.namespaced()?.get(CA_CONFIG_MAP)).await.map_err(|error| match status_code(&error) {
        Some(403 | 404) => error.context(format!(
            "cannot find the gateway in the ConfigMap {namespace}/{CA_CONFIG_MAP}; give the hub's namespace with -n, \
             or pass --server and --certificate-authority"
        )),
        _ => error,
    })
}

fn host_and_port(url: &str) -> Result<(String, u16)> {
    let url: Uri = url.trim().parse()?;
    let authority = url.authority().filter(|_| url.scheme_str() == Some("https")).context("it must begin https://")?;
    ensure!(url.path() == "/" && url.query().is_none(), "it must have no path");
    ensure!(authority.port().is_some() || authority.as_str() == authority.host(), "it must be a host and a port");
    Ok((authority.host().into(), authority.port_u16().unwrap_or(443)))
}

impl Gateway {
    pub fn authority(&self) -> String {
        self.authority_for(&self.host)
    }

    fn authority_for(&self, host: &str) -> String {
        if self.port == 443 { host.into() } else { format!("{host}:{}", self.port) }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.authority())
    }

    pub fn url_by_path(&self, cluster: &ClusterName) -> String {
        format!("{}/{cluster}", self.url())
    }

    pub fn url_by_host(&self, cluster: &ClusterName) -> Result<String> {
        let domain =
            self.domain.as_ref().context("the hub publishes no domain; set the Helm value userServer.domain")?;
        Ok(format!("https://{}", self.authority_for(&format!("{cluster}.{domain}"))))
    }

    pub fn roots_pem(&self) -> Option<String> {
        (!self.roots.is_empty()).then(|| self.roots.iter().map(Certificate::to_pem).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gateway_url_must_be_https_host_and_optional_port() {
        assert_eq!(host_and_port("https://gate.example/\n").unwrap(), ("gate.example".into(), 443));
        assert_eq!(host_and_port("https://[::1]:9092").unwrap(), ("[::1]".into(), 9092));
        for url in ["gate.example", "http://gate.example", "https://gate.example/cluster1", "https://gate:99999", ""] {
            assert!(host_and_port(url).is_err(), "{url}");
        }
    }
}
