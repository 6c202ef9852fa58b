//! The serving certificate's SANs, and the gateway's URL.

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

/// The SANs from the settings. The Service's addresses are added to them.
#[derive(Debug)]
pub struct Names {
    configured: BTreeSet<String>,
    in_cluster: String,
    url: Option<String>,
    pub domain: Option<String>,
}

impl Names {
    pub fn new(settings: &UserServer, namespace: &str) -> Result<Self, NameError> {
        let non_empty =
            |text: &Option<String>| text.as_deref().map(str::trim).filter(|t| !t.is_empty()).map(String::from);
        let (url, domain) = (non_empty(&settings.url), non_empty(&settings.domain));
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
        let configured = names.into_iter().map(|(field, name)| normalize(&name).ok_or(NameError::Name(field, name)));
        Ok(Self {
            configured: configured.collect::<Result<_, _>>()?,
            in_cluster,
            url: url.map(|url| url.trim_end_matches('/').into()),
            domain: domain.as_deref().and_then(normalize),
        })
    }

    /// Sorted, so that equal sets compare equal.
    pub fn all(&self, service: Option<&Service>) -> Vec<String> {
        let mut names = self.configured.clone();
        names.extend(addresses(service));
        names.into_iter().collect()
    }

    /// The configured URL, else the load balancer's address, else the in-cluster Service name.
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
    let load_balancer = ingress.into_iter().flatten().flat_map(|ingress| ingress.hostname.iter().chain(&ingress.ip));
    let external = service.and_then(|service| service.spec.as_ref()?.external_ips.as_ref());
    load_balancer.chain(external.into_iter().flatten()).filter_map(|name| normalize(name))
}

/// The canonical form, as it is read back from a certificate.
fn normalize(name: &str) -> Option<String> {
    let name = name.trim().trim_end_matches('.').to_ascii_lowercase();
    if let Ok(address) = name.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
        return Some(address.to_string());
    }
    let host = name.strip_prefix("*.").unwrap_or(&name);
    (is_subdomain(host) && rustls::pki_types::DnsName::try_from(host).is_ok()).then_some(name)
}
