//! Names the user and cluster entries of a merge, so that no other context signs in as somebody else after it.

use kube::config::{Context, Kubeconfig};
use serde_json::{Value, json};

/// Comes before the number of an entry whose name was taken. No host has it.
const NUMBER_MARK: char = '#';

/// An entry's name without its number.
pub(super) fn unnumbered(name: &str) -> &str {
    name.rsplit_once(NUMBER_MARK).filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(name, |(name, _)| name)
}

/// `file` is the one to be written, and `beside` what the other files of `KUBECONFIG` make together.
pub(super) fn choose(ours: &mut Kubeconfig, file: &Kubeconfig, beside: &Kubeconfig) {
    let is_ours = |name: &str| ours.contexts.iter().any(|context| context.name == name);
    let others = [file, beside].into_iter().flat_map(|config| &config.contexts).filter(|named| !is_ours(&named.name));
    let existing = Existing { file, beside, others: others.flat_map(|named| &named.context).collect() };

    for user in &mut ours.auth_infos {
        let name = existing.free_name(&user.name, &json!(user.auth_info), credential, |c| c.user.as_deref());
        let contexts = ours.contexts.iter_mut().flat_map(|named| &mut named.context);
        contexts.filter(|c| c.user.as_ref() == Some(&user.name)).for_each(|c| c.user = Some(name.clone()));
        user.name = name;
    }
    for cluster in &mut ours.clusters {
        let settings = json!(cluster.cluster.as_ref().map(|cluster| &cluster.extensions));
        let name = existing.free_name(&cluster.name, &settings, plugin_settings, |c| Some(&c.cluster));
        let contexts = ours.contexts.iter_mut().flat_map(|named| &mut named.context);
        contexts.filter(|c| c.cluster == cluster.name).for_each(|c| c.cluster.clone_from(&name));
        cluster.name = name;
    }
}

struct Existing<'a> {
    file: &'a Kubeconfig,
    beside: &'a Kubeconfig,
    /// The contexts that the merge does not write.
    others: Vec<&'a Context>,
}

impl Existing<'_> {
    fn free_name(
        &self,
        name: &str,
        wanted: &Value,
        entry: fn(&Kubeconfig, &str) -> Option<Value>,
        reference: fn(&Context) -> Option<&str>,
    ) -> String {
        let is_free = |name: &str| {
            let (in_file, in_another_file) = (entry(self.file, name), entry(self.beside, name));
            let held: Vec<_> = in_file.iter().chain(&in_another_file).collect();
            let changes_nothing = !held.is_empty() && held.iter().all(|entry| *entry == wanted);
            let is_used = self.others.iter().any(|other| reference(other) == Some(name));
            changes_nothing || (in_another_file.is_none() && !is_used)
        };
        let (mut candidate, mut number) = (name.to_owned(), 1);
        while !is_free(&candidate) {
            number += 1;
            candidate = format!("{name}{NUMBER_MARK}{number}");
        }
        candidate
    }
}

pub(super) fn credential(config: &Kubeconfig, user: &str) -> Option<Value> {
    config.auth_infos.iter().find(|named| named.name == user).map(|named| json!(named.auth_info))
}

/// An exec plugin may take from these whom it signs in. A new CA or proxy is for every context of the cluster.
fn plugin_settings(config: &Kubeconfig, cluster: &str) -> Option<Value> {
    let named = config.clusters.iter().find(|named| named.name == cluster)?;
    Some(json!(named.cluster.as_ref().map(|cluster| &cluster.extensions)))
}
