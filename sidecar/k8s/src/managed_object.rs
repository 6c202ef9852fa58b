//! One Secret or ConfigMap that the sidecar writes.
//!
//! Every replica may write it. Writes are conditional on `resourceVersion`, so one wins and the others read its result.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use kube::{Api, ResourceExt, api::PostParams};
use spokegate_api::key_value::{DataMap, KeyValueObject};
use spokegate_supervisor::changed;

use crate::{
    events::Event,
    pod_context::PodContext,
    reflector::{Reflector, SyncState},
};

/// The minimum interval between writes of the same data. In a rolling upgrade, old and new replicas may want different
/// data, and must not overwrite each other in a hot loop.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A write that hangs must not block later changes.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct ManagedObject<K> {
    api: Api<K>,
    name: String,
    /// Added to the object where it lacks them.
    labels: Vec<(&'static str, &'static str)>,
    reflector: Reflector<K>,
    /// As of the last `observe`.
    stored: SyncState<Option<Arc<K>>>,
    last_attempt: Option<(DataMap, SystemTime)>,
    failure: Option<String>,
}

impl<K: KeyValueObject> ManagedObject<K> {
    pub fn new(pod: &PodContext, name: &str) -> Self {
        Self {
            api: pod.api(),
            name: name.into(),
            labels: vec![("app.kubernetes.io/managed-by", "spokegate")],
            reflector: pod.reflect(name),
            stored: SyncState::Pending,
            last_attempt: None,
            failure: None,
        }
    }

    pub fn with_label(mut self, label: (&'static str, &'static str)) -> Self {
        self.labels.push(label);
        self
    }

    /// Reads the cache, and pins the version that the next write replaces, so that it cannot overwrite an unseen
    /// change.
    pub fn observe(&mut self) -> SyncState<Option<DataMap>> {
        self.stored = self.reflector.borrow_and_update().single();
        match &self.stored {
            SyncState::Pending => SyncState::Pending,
            SyncState::Failed(why) => SyncState::Failed(format!("cannot read {} {}: {why}", K::kind(&()), self.name)),
            SyncState::Synced(object) => SyncState::Synced(object.as_ref().map(|object| object.data())),
        }
    }

    /// Reads from the API server, since the cache may be stale.
    pub async fn confirm_not_found(&self) -> bool {
        matches!(tokio::time::timeout(WRITE_TIMEOUT, self.api.get_opt(&self.name)).await, Ok(Ok(None)))
    }

    /// Whether the object holds `data` now. Equal data costs no write.
    pub async fn write_if_changed(&mut self, data: DataMap) -> bool {
        let SyncState::Synced(stored) = &self.stored else { return false };
        if stored.as_ref().is_some_and(|object| object.data() == data) {
            self.failure = None;
            return true;
        }
        let now = SystemTime::now();
        let is_repeat =
            self.failure.is_some() || self.last_attempt.as_ref().is_some_and(|(attempted, _)| *attempted == data);
        if is_repeat && self.retry_at().is_some_and(|retry_at| now < retry_at) {
            return false;
        }
        let mut object = stored.as_deref().cloned().unwrap_or_default();
        object.meta_mut().name = Some(self.name.clone());
        for &(label, value) in &self.labels {
            object.labels_mut().entry(label.into()).or_insert(value.into());
        }
        object.set_data(data.clone());
        self.last_attempt = Some((data, now));

        let params = PostParams::default();
        let write = async {
            match stored {
                Some(_) => self.api.replace(&self.name, &params, &object).await,
                None => self.api.create(&params, &object).await,
            }
        };
        let outcome = tokio::time::timeout(WRITE_TIMEOUT, write).await;
        self.failure = match &outcome {
            Ok(Ok(_)) => None,
            Ok(Err(kube::Error::Api(status))) => (status.code != 409).then(|| status.message.clone()),
            Ok(Err(error)) => Some(error.to_string()),
            Err(_) => Some("the API server did not answer".into()),
        };
        matches!(outcome, Ok(Ok(_)))
    }

    pub fn retry_at(&self) -> Option<SystemTime> {
        self.last_attempt.as_ref().map(|(_, at)| *at + RETRY_INTERVAL)
    }

    pub fn failure_event(&self) -> Option<Event> {
        let reason = self.failure.as_ref()?;
        Some(self.warning("WriteFailed", format!("cannot be written: {reason}")))
    }

    /// `suffix` completes a sentence that opens with the object's name.
    pub fn warning(&self, reason: &'static str, suffix: String) -> Event {
        let kind = K::kind(&());
        Event::warning(reason, format!("{kind} {} {suffix}", self.name)).regarding(&kind, &self.name)
    }

    pub async fn changed(&mut self) {
        changed(&mut self.reflector).await;
    }
}
