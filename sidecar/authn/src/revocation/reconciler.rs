//! Keeps the record in step with the ConfigMap, and confirms in it that this replica enforces it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use spokegate_api::key_value::{Data, Holder};
use spokegate_k8s::{
    events::{Report, Reporter},
    managed_object::Keeper,
    pod_context::Home,
    reflector::Mirror,
};
use spokegate_storage::{
    merged_client_ca::Memory,
    revocation::{BACKUP_LABEL, CONFIG_MAP, Record, RecordError, Revocation, RevocationFile, Revocations, SECRET},
};
use spokegate_supervisor::channel::changed;

/// A replica whose clock is behind by less does not add again what another has dropped as expired.
const CLOCK_SKEW: Duration = Duration::from_hours(24);
/// Confirmations are dropped at this age, or the names of former pods would pile up.
const CONFIRMATION_SECONDS: u64 = 24 * 60 * 60;
/// A read that hangs must not hold up the changes behind it.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RevocationReconciler {
    home: Home,
    secret: Keeper<Secret>,
    config_map: Mirror<ConfigMap>,
    reporter: Reporter,
    /// All that this replica knows. It is written again if the Secret is deleted, damaged or replaced by an older one.
    known: Option<Revocations>,
    /// The keys of the ConfigMap at the last look.
    keys: BTreeSet<String>,
}

/// The outcome of one look at the ConfigMap and the record.
pub struct Observation {
    /// `None` if the record cannot be read. No certificate is accepted then.
    pub marks: Option<BTreeSet<String>>,
    pub reports: Vec<Report>,
    /// What the Secret should hold. With `None` it is left alone.
    wanted: Option<Record>,
    /// Whether `marks` are those of `wanted`, and no more.
    is_exact: bool,
}

impl RevocationReconciler {
    pub fn new(home: &Home) -> Self {
        Self {
            home: home.clone(),
            secret: Keeper::new(home, SECRET).with_label(BACKUP_LABEL),
            config_map: home.mirror(CONFIG_MAP),
            reporter: Reporter::new(home),
            known: None,
            keys: BTreeSet::new(),
        }
    }

    /// Whether both objects have been listed.
    pub fn is_synced(&mut self) -> bool {
        let is_listed = self.config_map.borrow_and_update().known().is_some();
        self.secret.look().known().is_some() && is_listed
    }

    /// `memory` is that of the merged Secret. It has marks to import, and notes that a record exists.
    pub(crate) async fn observe(&mut self, memory: &mut Memory, now: SystemTime) -> Observation {
        let stored = self.secret.look().known().cloned().flatten();
        let config_map = self.config_map.borrow_and_update().one().known().cloned().flatten();
        let (listed, mut reports) = read_keys(&config_map.as_deref().map(Holder::data).unwrap_or_default());
        memory.has_record |= stored.is_some();
        let stored = match Record::read(stored.as_ref(), memory) {
            Ok(stored) => stored,
            Err(RecordError::Damaged | RecordError::Missing) if self.known.is_some() => Some(Record::default()),
            Err(error) => {
                let message = format!("No client certificate is accepted, since {error}.");
                reports.push(Report::warning("RevocationInvalid", message).about("Secret", SECRET));
                return Observation { marks: None, reports, wanted: None, is_exact: false };
            }
        };
        let before = stored.clone().unwrap_or_default();
        let mut revocations = before.revocations.clone();
        revocations.merge(&self.known.take().unwrap_or_default());
        revocations.import(&memory.revoked);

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

        let marks = revocations.marks().chain(listed.values().flat_map(Revocation::marks)).cloned().collect();
        self.announce_removed_keys(listed.into_keys().collect(), &revocations);
        self.known = Some(revocations.clone());
        let wanted = match revocations == before.revocations {
            true => stored,
            false => Some(Record { revocations, enforced_by: BTreeMap::new() }),
        };
        Observation { marks: Some(marks), reports, wanted, is_exact }
    }

    /// Writes the record, and returns the problems. `is_applied` says that Envoy enforces the observed marks.
    pub async fn save(&mut self, observation: Observation, is_applied: bool, now: SystemTime) -> Vec<Report> {
        let Observation { mut reports, wanted, is_exact, .. } = observation;
        if let Some(mut record) = wanted {
            if is_applied && is_exact && !record.enforced_by.contains_key(&self.home.replica) {
                let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
                record.enforced_by.retain(|_, at| now.saturating_sub(*at) < CONFIRMATION_SECONDS);
                record.enforced_by.insert(self.home.replica.clone(), now);
            }
            self.secret.keep(record.to_data()).await;
            reports.extend(self.secret.failure());
        }
        reports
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
        let api = self.home.api::<ConfigMap>();
        let read = tokio::time::timeout(READ_TIMEOUT, api.get_opt(CONFIG_MAP)).await;
        matches!(read, Ok(Ok(current)) if current.as_ref().map(Holder::data) == watched.map(Holder::data))
    }

    fn announce_removed_keys(&mut self, keys: BTreeSet<String>, revocations: &Revocations) {
        for key in self.keys.difference(&keys).filter(|key| revocations.get(key).is_some()) {
            let message = format!(
                "Key {key} has left ConfigMap {CONFIG_MAP}. What it revoked stays revoked, unless that is undone by \
                 `spokegate revoke --undo {key}`."
            );
            self.reporter.send(&Report::news("RevocationKept", message).about("ConfigMap", CONFIG_MAP));
        }
        self.keys = keys;
    }
}

/// A bad key revokes whatever can still be read in it.
fn read_keys(data: &Data) -> (BTreeMap<String, Revocation>, Vec<Report>) {
    let (mut listed, mut reports) = (BTreeMap::new(), Vec::new());
    for (key, bytes) in data {
        let file = RevocationFile::read(bytes);
        if let Some(error) = file.errors.first() {
            let message = format!(
                "ConfigMap {CONFIG_MAP}, key {key}: {error}. The certificate that it should name may not be revoked."
            );
            reports.push(Report::warning("RevocationInvalid", message).about("ConfigMap", CONFIG_MAP));
        }
        listed.insert(key.clone(), Revocation::from(&file));
    }
    (listed, reports)
}
