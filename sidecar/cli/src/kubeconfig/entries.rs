//! The contexts for a gateway, and their cluster and user entries.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kube::config::{AuthInfo, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};
use spokegate_types::names::ClusterName;

use super::entry_names::without_suffix;
use crate::{client_config::Server, destination::FLEET_PREFIX, gateway::Gateway};

const FLEET_CONTEXT: &str = "fleet";

/// The input for one Argo CD cluster Secret or kubeconfig context.
pub(super) struct ContextSpec {
    pub name: String,
    /// The name of its cluster entry, without the gateway's address.
    pub entry: String,
    pub server: Server,
    pub labels: BTreeMap<String, String>,
}

/// The clusters that the context `fleet` asks.
pub(super) enum FleetScope<'a> {
    All,
    Only(&'a [ClusterName]),
    Labels(&'a str),
}

impl FleetScope<'_> {
    pub fn path(&self) -> String {
        match self {
            Self::All => "all".into(),
            Self::Only(names) => {
                format!("only/{}", names.iter().map(ClusterName::as_str).collect::<Vec<_>>().join(","))
            }
            Self::Labels(selector) => format!("labels/{}", BASE64_URL_SAFE_NO_PAD.encode(selector)),
        }
    }
}

impl ContextSpec {
    pub fn cluster(gateway: &Gateway, prefix: &str, cluster: &ClusterName, labels: BTreeMap<String, String>) -> Self {
        Self {
            name: format!("{prefix}{cluster}"),
            entry: cluster.to_string(),
            server: gateway.server_for(cluster),
            labels,
        }
    }
}

/// Appends the context `fleet`, at `path` below the fleet API. A cluster of that name gives way.
pub(super) fn add_fleet(specs: &mut Vec<ContextSpec>, gateway: &Gateway, prefix: &str, path: &str) {
    let name = format!("{prefix}{FLEET_CONTEXT}");
    specs.iter_mut().filter(|spec| spec.name == name).for_each(|spec| spec.name += ".cluster");
    let server = Server { path: format!("{FLEET_PREFIX}{path}"), ..gateway.origin() };
    // No cluster's name begins with `_`. Each prefix has an entry of its own, as it may have another scope.
    specs.push(ContextSpec { entry: format!("_{name}"), name, server, labels: BTreeMap::new() });
}

/// The `path` that the context `fleet` has in `config`, which the user may have narrowed.
pub(super) fn fleet_path_in(config: &Kubeconfig, gateway: &Gateway, prefix: &str) -> Option<String> {
    let context =
        config.contexts.iter().find(|named| named.name == format!("{prefix}{FLEET_CONTEXT}"))?.context.as_ref()?;
    let server =
        config.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?.server.as_ref()?;
    server.strip_prefix(&format!("{}{FLEET_PREFIX}", gateway.origin())).map(Into::into)
}

/// Cluster and user entry names include the gateway's address, so that those of two hubs never collide.
pub(super) fn entry_name(name: &str, gateway: &Gateway) -> String {
    format!("{name}@{}", gateway.server.authority())
}

pub(super) fn build(specs: &[ContextSpec], gateway: &Gateway, user_name: &str, user: &AuthInfo) -> Kubeconfig {
    // The context may be one that this command wrote.
    let own_name = without_suffix(user_name).strip_suffix(&entry_name("", gateway));
    let name = entry_name(own_name.unwrap_or(user_name), gateway);
    let user = NamedAuthInfo { name, auth_info: Some(user.clone()), ..Default::default() };
    let mut config = Kubeconfig {
        api_version: Some("v1".into()),
        kind: Some("Config".into()),
        current_context: specs.first().map(|spec| spec.name.clone()),
        ..Default::default()
    };
    for spec in specs {
        let (name, cluster) = (entry_name(&spec.entry, gateway), gateway.cluster_entry(&spec.server));
        let context = Context { cluster: name.clone(), user: Some(user.name.clone()), ..Default::default() };
        config.clusters.push(NamedCluster { name, cluster: Some(cluster), ..Default::default() });
        config.contexts.push(NamedContext { name: spec.name.clone(), context: Some(context), ..Default::default() });
    }
    Kubeconfig { auth_infos: vec![user], ..config }
}
