//! What a pod's sidecar has written for its Envoy.

use anyhow::{Context, Result};
use serde_json::Value;
use spokegate_types::feed::INITIAL_CURSOR;

use crate::{Client, Credential, Fleet, Pod};

impl Pod {
    /// The resources of one of its xDS files.
    pub fn xds(&self, name: &str) -> Result<Vec<Value>> {
        let mut file: Value = serde_json::from_slice(&std::fs::read(self.state_dir.join(format!("xds/{name}.json")))?)?;
        Ok(serde_json::from_value(file["resources"].take())?)
    }
}

impl Credential {
    /// From one of Envoy's `TlsCertificate`s.
    pub fn from_xds(pair: &Value) -> Result<Self> {
        let text = |key: &str| pair[key]["inline_string"].as_str().map(String::from).context("no key pair");
        Ok(Self { chain_pem: text("certificate_chain")?, key_pem: text("private_key")? })
    }
}

impl Fleet {
    /// A client of the Envoy of the cluster's first agent, and the certificate that hub Envoy presents to it.
    pub async fn agent_client(&self, cluster: &str) -> Result<(Client, Credential)> {
        let hub = self.hub.pod(0);
        let feed =
            Client::unix(hub.state_dir.join("feed.sock")).get(format!("/{INITIAL_CURSOR}")).send().await?.ok()?;
        let name = feed["spokes"][cluster]["serverName"].as_str().context("it has no server name")?;
        let clusters = hub.xds("clusters")?;
        let to_agents = clusters.iter().find(|cluster| cluster["name"] == "agents").context("no cluster for agents")?;
        let tls = &to_agents["transport_socket"]["typed_config"]["common_tls_context"];
        let roots = tls["validation_context"]["trusted_ca"]["inline_string"].as_str().context("no fleet trust")?;
        let client = Client::tls(self.cluster(cluster).agent.pod(0).addresses.envoy, roots).server_name(name);
        Ok((client, Credential::from_xds(&tls["tls_certificates"][0])?))
    }
}
