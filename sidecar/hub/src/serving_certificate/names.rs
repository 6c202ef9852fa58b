//! The names by which callers reach the gateway.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::api::core::v1::Service;
use reqwest::Url;
use spokegate_api::settings::UserServer;
use spokegate_types::names::is_subdomain;

const USERS_PORT: i32 = 9092;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NameError {
    #[error("userServer.url is {0:?}; give it as https://host or https://host:port")]
    Url(String),
    #[error("userServer.{0} has {1:?}, which is no DNS name or IP address; give it with no scheme, port or path")]
    Name(&'static str, String),
}

/// The names that the settings fix. The Service adds its addresses.
#[derive(Debug)]
pub struct Names {
    fixed: BTreeSet<String>,
    in_cluster: String,
    url: Option<String>,
    pub domain: Option<String>,
}

impl Names {
    pub fn new(settings: &UserServer, namespace: &str) -> Result<Self, NameError> {
        let given = |text: &Option<String>| text.as_deref().map(str::trim).filter(|t| !t.is_empty()).map(String::from);
        let (url, domain) = (given(&settings.url), given(&settings.domain));
        let service = &settings.service_name;
        let in_cluster = format!("{service}.{namespace}.svc");
        let mut names = vec![
            ("serviceName", service.clone()),
            ("serviceName", format!("{service}.{namespace}")),
            ("serviceName", in_cluster.clone()),
            ("serviceName", format!("{in_cluster}.cluster.local")),
        ];
        if let Some(url) = &url {
            let parsed = Url::parse(url).ok().filter(|parsed| parsed.scheme() == "https");
            let host = parsed.as_ref().and_then(Url::host_str).ok_or_else(|| NameError::Url(url.clone()))?;
            names.push(("url", host.into()));
        }
        names.extend(domain.iter().map(|domain| ("domain", format!("*.{domain}"))));
        names.extend(settings.additional_sans.iter().map(|name| ("additionalSANs", name.clone())));
        let fixed = names.into_iter().map(|(field, name)| normal(&name).ok_or(NameError::Name(field, name)));
        Ok(Self {
            fixed: fixed.collect::<Result<_, _>>()?,
            in_cluster,
            url: url.map(|url| url.trim_end_matches('/').into()),
            domain: domain.as_deref().and_then(normal),
        })
    }

    /// Sorted, so that equal names are an equal list.
    pub fn all(&self, service: Option<&Service>) -> Vec<String> {
        let mut names = self.fixed.clone();
        names.extend(addresses(service));
        names.into_iter().collect()
    }

    /// What the settings say, else the load balancer, else the name inside the cluster.
    pub fn url(&self, service: Option<&Service>) -> String {
        self.url.clone().unwrap_or_else(|| {
            let ports = service.and_then(|service| service.spec.as_ref()?.ports.as_ref());
            let port = ports.and_then(|ports| ports.first()).map_or(USERS_PORT, |port| port.port);
            let host = addresses(service).next().unwrap_or_else(|| self.in_cluster.clone());
            if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") }
        })
    }
}

fn addresses(service: Option<&Service>) -> impl Iterator<Item = String> {
    let ingress = service.and_then(|service| service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref());
    let balanced = ingress.into_iter().flatten().flat_map(|point| point.hostname.iter().chain(&point.ip));
    let external = service.and_then(|service| service.spec.as_ref()?.external_ips.as_ref());
    balanced.chain(external.into_iter().flatten()).filter_map(|name| normal(name))
}

/// The one spelling that a certificate gives back.
fn normal(name: &str) -> Option<String> {
    let name = name.trim().trim_end_matches('.').to_ascii_lowercase();
    if let Ok(address) = name.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
        return Some(address.to_string());
    }
    let host = name.strip_prefix("*.").unwrap_or(&name);
    (is_subdomain(host) && rustls::pki_types::DnsName::try_from(host).is_ok()).then_some(name)
}
