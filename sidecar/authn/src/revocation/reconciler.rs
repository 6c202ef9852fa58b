//! Keeps the record in step with the ConfigMap, and confirms in it that this replica enforces it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use spokegate_api::key_value::{DataMap, KeyValueObject};
use spokegate_k8s::{
    events::{Event, EventRecorder},
    managed_object::ManagedObject,
    pod_context::PodContext,
    reflector::Reflector,
};
use spokegate_storage::{
    merged_client_ca::MergedClientCa,
    revocation::{
        BACKUP_LABEL, CONFIG_MAP, Revocation, RevocationFile, RevocationState, RevocationStateError, Revocations,
        SECRET,
    },
};
use spokegate_supervisor::channel::changed;

/// A replica whose clock is behind by less does not add again what another has dropped as expired.
const CLOCK_SKEW: Duration = Duration::from_hours(24);
/// Confirmations are dropped at this age, or the names of former pods would pile up.
const CONFIRMATION_SECONDS: u64 = 24 * 60 * 60;
/// A read that hangs must not hold up the changes behind it.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RevocationReconciler {
    pod: PodContext,
    secret: ManagedObject<Secret>,
    config_map: Reflector<ConfigMap>,
    recorder: EventRecorder,
    /// All that this replica knows. It is written again if the Secret is deleted, damaged or replaced by an older one.
    known: Option<Revocations>,
    /// The keys of the ConfigMap at the last look.
    keys: BTreeSet<String>,
}

/// The outcome of one look at the ConfigMap and the record.
pub struct Observation {
    /// `None` if the record cannot be read. No certificate is accepted then.
    pub digests: Option<BTreeSet<String>>,
    pub events: Vec<Event>,
    /// What the Secret should hold. With `None` it is left alone.
    wanted: Option<RevocationState>,
    /// Whether `marks` are those of `wanted`, and no more.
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

    /// `memory` is that of the merged Secret. It has marks to import, and notes that a record exists.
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
                return Observation { digests: None, events, wanted: None, is_exact: false };
            }
        };
        let before = stored.clone().unwrap_or_default();
        let mut revocations = before.revocations.clone();
        revocations.merge(&self.known.take().unwrap_or_default());
        revocations.import(&merged_ca.revoked);

        // An undo removes the key and then writes the record, but the two watches may show that in either order.
        let redone = listed.iter().filter(|(name, it)| revocations.was_undone(name) && !revocations.covers(name, it));
        let redone: BTreeSet<&String> = redone.map(|(name, _)| name).collect();
        let is_exact = redone.is_empty() || self.is_current(config_map.as_deref()).await;
        for (name, revocation) in listed.iter().filter(|(name, _)| is_exact || !redone.contains(name)) {
            revocations.add(name, revocation);
        }
        revocations.drop_expired(now + CLOCK_SKEW);
        revocations.merge(&before.revocations);
        revocations.drop_expired(now);

        let digests = revocations.digests().chain(listed.values().flat_map(Revocation::digests)).cloned().collect();
        self.announce_removed_keys(listed.into_keys().collect(), &revocations);
        self.known = Some(revocations.clone());
        let wanted = match revocations == before.revocations {
            true => stored,
            false => Some(RevocationState { revocations, enforced_by: BTreeMap::new() }),
        };
        Observation { digests: Some(digests), events, wanted, is_exact }
    }

    /// Writes the record, and returns the problems. `is_applied` says that Envoy enforces the observed marks.
    pub async fn save(&mut self, observation: Observation, is_applied: bool, now: SystemTime) -> Vec<Event> {
        let Observation { mut events, wanted, is_exact, .. } = observation;
        if let Some(mut record) = wanted {
            if is_applied && is_exact && !record.enforced_by.contains_key(&self.pod.pod_name) {
                let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
                record.enforced_by.retain(|_, at| now.saturating_sub(*at) < CONFIRMATION_SECONDS);
                record.enforced_by.insert(self.pod.pod_name.clone(), now);
            }
            self.secret.write_if_changed(record.to_data()).await;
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

    async fn is_current(&self, watched: Option<&ConfigMap>) -> bool {
        let api = self.pod.api::<ConfigMap>();
        let read = tokio::time::timeout(READ_TIMEOUT, api.get_opt(CONFIG_MAP)).await;
        matches!(read, Ok(Ok(current)) if current.as_ref().map(KeyValueObject::data) == watched.map(KeyValueObject::data))
    }

    fn announce_removed_keys(&mut self, keys: BTreeSet<String>, revocations: &Revocations) {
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

/// A bad key revokes whatever can still be read in it.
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
