//! The fleet index, which every replica derives from Spokes and Secrets. An update visits only the entries that the
//! changed objects affect.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::ResourceExt;
use spokegate_api::{settings::HubSettings, spoke::JOINED_ANNOTATION};
use spokegate_k8s::ObjectMap;
use spokegate_services::{ExposedServices, IdentifierTable, PolicyDigests};
use spokegate_storage::{
    hub_secret::{self, HubSecret, enrolment_name},
    join_bundle,
};
use spokegate_supervisor::{Cursor, DeltaMap};
use spokegate_types::names::ClusterName;
use tokio::sync::watch;

use super::{
    entry::{SpokeEntry, is_enrolment_or_join},
    parsed_spoke::ParsedSpoke,
    pass_through::{EffectivePassThrough, KeyOwners},
    summary::Summary,
};

/// A resolver may affect the whole fleet. That is done in batches, so that a suspension need not wait for it.
const OUTDATED_BATCH: usize = 100;

/// `None` until Spokes, Secrets and the allowlist have been listed.
pub type IndexReceiver = watch::Receiver<Option<FleetIndex>>;

#[derive(Default)]
pub struct FleetIndex {
    /// An entry also counts as changed when its identifiers or its exposed Services have.
    pub entries: DeltaMap<ClusterName, Arc<SpokeEntry>>,
    pub identifiers: IdentifierTable,
    /// Secrets whose Spoke is gone, by name.
    pub orphans: BTreeMap<String, Arc<HubSecret>>,
    pub summary: Summary,
    pub exposed: Arc<ExposedServices>,
    pub policy_digests: PolicyDigests,
    /// The entries whose exposed Services have changed, and whose identifiers have yet to follow.
    outdated: BTreeSet<ClusterName>,
    key_owners: KeyOwners,
    /// The names of all enrolment and join Secrets.
    managed_secrets: BTreeSet<String>,
    /// The Spokes that name each of the user's Secrets.
    tls_secret_users: BTreeMap<String, BTreeSet<ClusterName>>,
    spoke_cursor: Cursor,
    secret_cursor: Cursor,
}

impl FleetIndex {
    /// `spokes` and `secrets` must be the same two maps in each call.
    pub fn update(
        &mut self,
        settings: &HubSettings,
        exposed: &Arc<ExposedServices>,
        spokes: &ObjectMap<ParsedSpoke>,
        secrets: &ObjectMap<HubSecret>,
    ) {
        let known = self.entries.keys().map(ToString::to_string);
        let changed_spokes = spokes.changed_keys(&mut self.spoke_cursor, known);
        let known = self.managed_secrets.iter().chain(self.tls_secret_users.keys());
        let mut changed_secrets = secrets.changed_keys(&mut self.secret_cursor, known);

        let mut names: BTreeSet<ClusterName> = changed_spokes.iter().flat_map(|name| name.parse()).collect();
        for secret in &changed_secrets {
            names.extend(hub_secret::cluster_of(secret));
            names.extend(self.tls_secret_users.get(secret).into_iter().flatten().cloned());
        }
        changed_secrets.extend(names.iter().flat_map(|name| [enrolment_name(name), join_bundle::secret_name(name)]));
        changed_secrets.into_iter().for_each(|name| self.update_secret(name, spokes, secrets));
        self.update_entries(&names, spokes, secrets);

        self.set_exposed(exposed);
        for name in std::iter::from_fn(|| self.outdated.pop_first()).take(OUTDATED_BATCH).collect::<Vec<_>>() {
            self.entries.touch(name.clone());
            names.insert(name);
        }
        let claims = names.iter().map(|name| (name, self.entries.get(name).map(|entry| entry.identifiers())));
        for name in self.identifiers.update(settings, exposed, claims) {
            self.entries.touch(name);
        }
    }

    fn update_secret(&mut self, name: String, spokes: &ObjectMap<ParsedSpoke>, secrets: &ObjectMap<HubSecret>) {
        self.orphans.remove(&name);
        self.managed_secrets.remove(&name);
        let Some(secret) = secrets.get(&name).filter(|secret| is_enrolment_or_join(secret)) else { return };
        let spoke = secret.cluster().and_then(|cluster| spokes.get(cluster));
        if secret.is_orphaned(spoke.and_then(|it| it.spoke.metadata.uid.as_deref())) {
            self.orphans.insert(name.clone(), secret.clone());
        }
        self.managed_secrets.insert(name);
    }

    fn update_entries(
        &mut self,
        names: &BTreeSet<ClusterName>,
        spokes: &ObjectMap<ParsedSpoke>,
        secrets: &ObjectMap<HubSecret>,
    ) {
        let (mut updated, mut affected_claimants) = (BTreeMap::new(), BTreeSet::new());
        for name in names {
            let previous = self.entries.get(name).map(Arc::as_ref);
            let entry = spokes.get(name.as_str()).map(|it| SpokeEntry::new(name.clone(), it, secrets, previous));
            let enrolments = [previous, entry.as_ref()].map(|entry| entry.and_then(SpokeEntry::own_enrolment));
            affected_claimants.extend(self.key_owners.replace(name, enrolments[0], enrolments[1]));
            updated.insert(name.clone(), entry);
        }
        for name in affected_claimants {
            updated.entry(name).or_insert_with_key(|name| self.entries.get(name).map(|it| SpokeEntry::clone(it)));
        }
        for (name, entry) in updated {
            let with_pass_through = |entry: SpokeEntry| {
                let derive = |enrolment| EffectivePassThrough::derive(&entry.spoke, enrolment, &self.key_owners);
                let pass_through = entry.enrolment().and_then(derive);
                Arc::new(entry.with_pass_through(pass_through))
            };
            let entry = entry.map(with_pass_through);
            self.set_entry(name, entry);
        }
    }

    fn set_entry(&mut self, name: ClusterName, entry: Option<Arc<SpokeEntry>>) {
        if let Some(old) = self.entries.get(&name) {
            self.summary.remove(old);
            if let Some(secret) = old.tls_secret_name()
                && self.tls_secret_users.get_mut(secret).is_some_and(|users| users.remove(&name) && users.is_empty())
            {
                self.tls_secret_users.remove(secret);
            }
        }
        if let Some(new) = &entry {
            self.summary.add(new);
            if let Some(secret) = new.tls_secret_name() {
                self.tls_secret_users.entry(secret.clone()).or_default().insert(name.clone());
            }
        }
        self.entries.set(name, entry);
    }

    fn set_exposed(&mut self, exposed: &Arc<ExposedServices>) {
        if Arc::ptr_eq(&self.exposed, exposed) {
            return;
        }
        self.exposed = exposed.clone();
        let before = std::mem::replace(&mut self.policy_digests, PolicyDigests::new(exposed));
        let differs =
            |entry: &SpokeEntry| before.get(&entry.cluster_sets) != self.policy_digests.get(&entry.cluster_sets);
        self.outdated.extend(self.entries.values().filter(|it| differs(it)).map(|it| it.name.clone()));
    }

    /// Whether `update` has more to do, even with no new change.
    pub fn has_outdated_entries(&self) -> bool {
        !self.outdated.is_empty()
    }

    /// Whether a joined Spoke, an enrolment or a join Secret shows that a fleet CA has existed.
    pub fn had_ca(&self) -> bool {
        !self.managed_secrets.is_empty()
            || self.entries.values().any(|entry| entry.spoke.annotations().contains_key(JOINED_ANNOTATION))
    }
}
