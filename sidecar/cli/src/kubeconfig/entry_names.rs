//! Names the user and cluster entries of a merge, so that no other context's credential changes.

use kube::config::{Context, Kubeconfig};
use serde_json::{Value, json};

/// Precedes the numeric suffix added on a name collision. Not valid in a host name.
const SUFFIX_SEPARATOR: char = '#';

/// An entry's name without its number.
pub(super) fn without_suffix(name: &str) -> &str {
    name.rsplit_once(SUFFIX_SEPARATOR)
        .filter(|(_, number)| number.parse::<u32>().is_ok())
        .map_or(name, |(name, _)| name)
}

/// `file` is the one to be written, and `other_files` the rest of `KUBECONFIG`, merged.
pub(super) fn choose(generated: &mut Kubeconfig, file: &Kubeconfig, other_files: &Kubeconfig) {
    let is_generated = |name: &str| generated.contexts.iter().any(|context| context.name == name);
    let others =
        [file, other_files].into_iter().flat_map(|config| &config.contexts).filter(|named| !is_generated(&named.name));
    let existing = Existing { file, other_files, others: others.flat_map(|named| &named.context).collect() };

    for user in &mut generated.auth_infos {
        let name = existing.free_name(&user.name, &json!(user.auth_info), credential, |c| c.user.as_deref());
        let contexts = generated.contexts.iter_mut().flat_map(|named| &mut named.context);
        contexts.filter(|c| c.user.as_ref() == Some(&user.name)).for_each(|c| c.user = Some(name.clone()));
        user.name = name;
    }
    for cluster in &mut generated.clusters {
        let settings = json!(cluster.cluster.as_ref().map(|cluster| &cluster.extensions));
        let name = existing.free_name(&cluster.name, &settings, exec_extensions, |c| Some(&c.cluster));
        let contexts = generated.contexts.iter_mut().flat_map(|named| &mut named.context);
        contexts.filter(|c| c.cluster == cluster.name).for_each(|c| c.cluster.clone_from(&name));
        cluster.name = name;
    }
}

struct Existing<'a> {
    file: &'a Kubeconfig,
    other_files: &'a Kubeconfig,
    /// The contexts that the merge does not write.
    others: Vec<&'a Context>,
}

impl Existing<'_> {
    fn free_name(
        &self,
        name: &str,
        desired: &Value,
        entry: fn(&Kubeconfig, &str) -> Option<Value>,
        reference: fn(&Context) -> Option<&str>,
    ) -> String {
        let is_free = |name: &str| {
            let (in_file, in_another_file) = (entry(self.file, name), entry(self.other_files, name));
            let entries: Vec<_> = in_file.iter().chain(&in_another_file).collect();
            let changes_nothing = !entries.is_empty() && entries.iter().all(|entry| *entry == desired);
            let is_used = self.others.iter().any(|other| reference(other) == Some(name));
            changes_nothing || (in_another_file.is_none() && !is_used)
        };
        let (mut candidate, mut number) = (name.to_owned(), 1);
        while !is_free(&candidate) {
            number += 1;
            candidate = format!("{name}{SUFFIX_SEPARATOR}{number}");
        }
        candidate
    }
}

pub(super) fn credential(config: &Kubeconfig, user: &str) -> Option<Value> {
    config.auth_infos.iter().find(|named| named.name == user).map(|named| json!(named.auth_info))
}

/// Extensions can change the identity that an exec plugin returns. A new CA or proxy applies to every context of the
/// cluster, so those are not compared.
fn exec_extensions(config: &Kubeconfig, cluster: &str) -> Option<Value> {
    let named = config.clusters.iter().find(|named| named.name == cluster)?;
    Some(json!(named.cluster.as_ref().map(|cluster| &cluster.extensions)))
}
