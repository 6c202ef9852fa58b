//! `--prune`: removes the contexts that this CLI wrote for clusters that are gone.

use kube::config::{AuthInfo, Context, Kubeconfig};
use serde_json::json;
use spokegate_types::names::ClusterName;

use super::{
    entries::entry_name,
    entry_names::{credential, without_suffix},
    selection::{Listing, Source},
};
use crate::gateway::Gateway;

pub(super) struct Prune<'a> {
    pub gateway: &'a Gateway,
    /// Of all clusters, whatever the selector.
    pub listing: Listing,
    /// Whose listing it is.
    pub user: &'a AuthInfo,
}

impl Prune<'_> {
    /// `resolved` is `config` with absolute paths. Returns the names of the contexts that are removed.
    pub fn apply(&self, resolved: Kubeconfig, other_files: &Kubeconfig, config: &mut Kubeconfig) -> Vec<String> {
        let is_stale =
            |context: &Context| self.is_gone(&resolved, context) && self.has_listed(&resolved, other_files, context);
        let removed: Vec<_> =
            config.contexts.extract_if(.., |named| named.context.as_ref().is_some_and(is_stale)).collect();
        for entry in removed.iter().flat_map(|named| &named.context).map(|context| &context.cluster) {
            let mut contexts = config.contexts.iter().chain(&other_files.contexts).flat_map(|named| &named.context);
            if !contexts.any(|context| context.cluster == *entry) {
                config.clusters.retain(|named| named.name != *entry);
            }
        }
        // As with kubectl, `current-context` stays: any other value would send the next command to another cluster.
        removed.into_iter().map(|named| named.name).collect()
    }

    /// Whether its cluster entry has the name and the server that we write, for a cluster that is not listed.
    fn is_gone(&self, config: &Kubeconfig, context: &Context) -> bool {
        let name = without_suffix(&context.cluster).strip_suffix(&entry_name("", self.gateway));
        let Some(cluster) = name.and_then(|name| name.parse::<ClusterName>().ok()) else { return false };
        let entry = config.clusters.iter().find(|named| named.name == context.cluster);
        let Some(server) = entry.and_then(|named| named.cluster.as_ref()?.server.as_ref()) else { return false };
        let is_ours = *server == self.gateway.server_for(&cluster).to_string()
            || (server.starts_with(&format!("https://{cluster}.")) && server.matches('/').count() == 2);
        is_ours && !self.listing.clusters.contains_key(&cluster)
    }

    /// Whether the listing says anything about that context's user.
    fn has_listed(&self, config: &Kubeconfig, other_files: &Kubeconfig, context: &Context) -> bool {
        let user = context.user.as_ref().and_then(|name| credential(config, name).or(credential(other_files, name)));
        self.listing.source == Source::Spokes || user == Some(json!(self.user))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pruned(source: Source) -> (Vec<String>, Kubeconfig) {
        let entries = [
            ("kept", "kept@gate", "https://gate/kept", "me"),
            ("renamed", "gone@gate", "https://gate/gone", "me"),
            ("by-host", "old@gate#2", "https://old.k8s", "me"),
            ("bobs", "secret@gate", "https://gate/secret", "bob"),
            ("fleet", "_fleet@gate", "https://gate/_fleet/all", "me"),
            ("other-hub", "gone@gate2", "https://gate2/gone", "me"),
            ("by-hand", "mine", "https://gate/gone", "me"),
            ("edited", "moved@gate", "https://elsewhere/moved", "me"),
        ];
        let mut config: Kubeconfig = serde_json::from_value(json!({
            "contexts": entries.map(|(name, cluster, _, user)| json!({"name": name, "context": {"cluster": cluster, "user": user}})),
            "clusters": entries.map(|(_, name, server, _)| json!({"name": name, "cluster": {"server": server}})),
            "users": [{"name": "me", "user": {"token": "a"}}, {"name": "bob", "user": {"token": "b"}}],
        }))
        .unwrap();
        let (gateway, user) =
            (Gateway::at(&"https://gate".parse().unwrap(), None), config.auth_infos[0].auth_info.clone());
        let listing = Listing { clusters: [("kept".parse().unwrap(), [].into())].into(), source };
        let prune = Prune { gateway: &gateway, listing, user: &user.unwrap() };
        (prune.apply(config.clone(), &Kubeconfig::default(), &mut config), config)
    }

    #[test]
    fn only_our_own_contexts_of_clusters_that_are_known_to_be_gone_are_removed() {
        let (removed, config) = pruned(Source::Gateway);
        assert_eq!(removed, ["renamed", "by-host"]);
        assert_eq!([config.contexts.len(), config.clusters.len(), config.auth_infos.len()], [6, 6, 2]);
        assert_eq!(pruned(Source::Spokes).0, ["renamed", "by-host", "bobs"]);
    }
}
