//! How a client reaches and verifies the gateway.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use spokegate_api::CA_CONFIG_MAP;
use spokegate_k8s::{ObjectMap, SyncState};

use super::problem::{Problem, listed};

pub struct Gateway {
    pub url: String,
    /// PEM, in base64. There is none if a public CA signs the serving certificate.
    pub ca_data: Option<String>,
}

impl Gateway {
    /// `published` is the hub's ConfigMap. Its `url` is not used: that follows the load balancer's address, and Argo CD
    /// identifies a cluster by its URL.
    pub fn new(url: &str, published: &SyncState<ObjectMap<ConfigMap>>) -> Result<Self, Problem> {
        let config_map = listed("configmaps", published)?.get(CA_CONFIG_MAP).ok_or(Problem::ServingCaMissing)?;
        let pem = config_map.data.as_ref().and_then(|data| data.get("ca.crt")).filter(|pem| !pem.is_empty());
        Ok(Self { url: url.trim_end_matches('/').into(), ca_data: pem.map(|pem| BASE64_STANDARD.encode(pem)) })
    }

    pub fn server(&self, cluster: &str) -> String {
        format!("{}/{cluster}", self.url)
    }
}
