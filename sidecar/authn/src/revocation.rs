//! Merges the revocation ConfigMap into the revocation state Secret, and acknowledges there that this replica enforces
//! it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use spokegate_api::key_value::{DataMap, KeyValueObject};
use spokegate_k8s::{Event, EventRecorder, ManagedObject, PodContext, Reflector};
use spokegate_storage::{
    merged_client_ca::MergedClientCa,
    revocation::{
        BACKUP_LABEL, CONFIG_MAP, Revocation, RevocationFile, RevocationState, RevocationStateError, Revocations,
        SECRET,
    },
};
use spokegate_supervisor::changed;

/// A replica whose clock is behind by less does not re-add what another has dropped as expired.
const CLOCK_SKEW: Duration = Duration::from_hours(24);
/// Acknowledgements expire at this age, or the names of deleted pods would accumulate.
const ACK_TTL_SECONDS: u64 = 24 * 60 * 60;
/// A read that hangs must not block later changes.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RevocationReconciler {
    pod: PodContext,
    secret: ManagedObject<Secret>,
    config_map: Reflector<ConfigMap>,
    recorder: EventRecorder,
    /// Every revocation this replica has seen. They are rewritten if the Secret is deleted, corrupted or rolled back.
    known: Option<Revocations>,
    /// The keys of the ConfigMap at the last `observe`.
    keys: BTreeSet<String>,
}

/// The result of reading the ConfigMap and the Secret once.
pub struct Observation {
    /// `None` if the Secret cannot be read. No certificate is accepted then.
    pub digests: Option<BTreeSet<String>>,
    pub events: Vec<Event>,
    /// What the Secret should hold. With `None` it is left alone.
    desired: Option<RevocationState>,
    /// Whether `digests` are exactly those of `desired`.
    is_exact: bool,
}

impl RevocationReconciler {
    pub fn new(pod: &PodContext) -> Self {
        Self {
            pod: pod.clone(),
            secret: ManagedObject::new(pod, SECRET).with_label(BACKUP_LABEL),
            config_map: pod.reflect(CONFIG_MAP),
            recorder: EventRecorder::new(pod),
            known: None,
            keys: BTreeSet::new(),
        }
    }

    /// Whether both objects have been listed.
    pub fn is_synced(&mut self) -> bool {
        let is_listed = self.config_map.borrow_and_update().synced().is_some();
        self.secret.observe().synced().is_some() && is_listed
    }

    /// `merged_ca` supplies legacy digests to import, and records that the revocation state exists.
    pub(crate) async fn observe(&mut self, merged_ca: &mut MergedClientCa, now: SystemTime) -> Observation {
        let stored = self.secret.observe().synced().cloned().flatten();
        let config_map = self.config_map.borrow_and_update().single().synced().cloned().flatten();
        let (listed, mut events) = read_keys(&config_map.as_deref().map(KeyValueObject::data).unwrap_or_default());
        merged_ca.has_revocation_state |= stored.is_some();
        let stored = match RevocationState::read(stored.as_ref(), merged_ca) {
            Ok(stored) => stored,
            Err(RevocationStateError::Malformed | RevocationStateError::Missing) if self.known.is_some() => {
                Some(RevocationState::default())
            }
            Err(error) => {
                let message = format!("No client certificate is accepted, since {error}.");
                events.push(Event::warning("RevocationInvalid", message).regarding("Secret", SECRET));
                return Observation { digests: None, events, desired: None, is_exact: false };
            }
        };
        let before = stored.clone().unwrap_or_default();
        let mut revocations = before.revocations.clone();
        revocations.merge(&self.known.take().unwrap_or_default());
        revocations.import(&merged_ca.revoked);

        // An undo removes the key and then writes the Secret, but the two watches may show that in either order.
        let revoked_again =
            listed.iter().filter(|(name, it)| revocations.was_undone(name) && !revocations.covers(name, it));
        let revoked_again: BTreeSet<&String> = revoked_again.map(|(name, _)| name).collect();
        let is_exact = revoked_again.is_empty() || self.is_cache_current(config_map.as_deref()).await;
        for (name, revocation) in listed.iter().filter(|(name, _)| is_exact || !revoked_again.contains(name)) {
            revocations.add(name, revocation);
        }
        revocations.drop_expired(now + CLOCK_SKEW);
        revocations.merge(&before.revocations);
        revocations.drop_expired(now);

        let digests = revocations.digests().chain(listed.values().flat_map(Revocation::digests)).cloned().collect();
        self.report_removed_keys(listed.into_keys().collect(), &revocations);
        self.known = Some(revocations.clone());
        let desired = match revocations == before.revocations {
            true => stored,
            false => Some(RevocationState { revocations, enforced_by: BTreeMap::new() }),
        };
        Observation { digests: Some(digests), events, desired, is_exact }
    }

    /// Writes the Secret, and returns the warning Events. `is_applied` means that Envoy enforces the observed digests.
    pub async fn save(&mut self, observation: Observation, is_applied: bool, now: SystemTime) -> Vec<Event> {
        let Observation { mut events, desired, is_exact, .. } = observation;
        if let Some(mut state) = desired {
            if is_applied && is_exact && !state.enforced_by.contains_key(&self.pod.pod_name) {
                let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
                state.enforced_by.retain(|_, at| now.saturating_sub(*at) < ACK_TTL_SECONDS);
                state.enforced_by.insert(self.pod.pod_name.clone(), now);
            }
            self.secret.write_if_changed(state.to_data()).await;
            events.extend(self.secret.failure_event());
        }
        events
    }

    pub fn retry_at(&self) -> Option<SystemTime> {
        self.secret.retry_at()
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.secret.changed() => {}
            () = changed(&mut self.config_map) => {}
        }
    }

    async fn is_cache_current(&self, cached: Option<&ConfigMap>) -> bool {
        let api = self.pod.api::<ConfigMap>();
        let read = tokio::time::timeout(READ_TIMEOUT, api.get_opt(CONFIG_MAP)).await;
        matches!(read, Ok(Ok(current)) if current.as_ref().map(KeyValueObject::data) == cached.map(KeyValueObject::data))
    }

    fn report_removed_keys(&mut self, keys: BTreeSet<String>, revocations: &Revocations) {
        for key in self.keys.difference(&keys).filter(|key| revocations.get(key).is_some()) {
            let message = format!(
                "Key {key} has left ConfigMap {CONFIG_MAP}. What it revoked stays revoked, unless that is undone by \
                 `spokegate revoke --undo {key}`."
            );
            self.recorder.record(&Event::normal("RevocationKept", message).regarding("ConfigMap", CONFIG_MAP));
        }
        self.keys = keys;
    }
}

/// A malformed entry still revokes whatever can be parsed from it.
fn read_keys(data: &DataMap) -> (BTreeMap<String, Revocation>, Vec<Event>) {
    let (mut listed, mut events) = (BTreeMap::new(), Vec::new());
    for (key, bytes) in data {
        let file = RevocationFile::read(bytes);
        if let Some(error) = file.errors.first() {
            let message = format!(
                "ConfigMap {CONFIG_MAP}, key {key}: {error}. The certificate that it should name may not be revoked."
            );
            events.push(Event::warning("RevocationInvalid", message).regarding("ConfigMap", CONFIG_MAP));
        }
        listed.insert(key.clone(), Revocation::from(&file));
    }
    (listed, events)
}
