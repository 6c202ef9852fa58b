//! Watches the Secrets and ConfigMaps that hold CA certificates, and reads a bundle from each.

use std::{collections::BTreeMap, fmt, sync::Arc, time::SystemTime};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use spokegate_api::{
    key_value::{DataMap, KeyValueObject},
    settings::{CaSource, SourceKind},
};
use spokegate_pki::bundle::{BlockError, Bundle, BundleError, BundlesBySource, ParsedBundle, union};
use spokegate_supervisor::{any_change, publish, sleep_until_earliest, spawn_finite};
use tokio::sync::watch;

use crate::{
    events::{Event, EventRecorder},
    pod_context::{PodContext, reflect},
    reflector::{Reflector, SyncState, WatchSpec},
};

const DEFAULT_KEYS: [&str; 2] = ["ca.crt", "tls.crt"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceId {
    pub kind: SourceKind,
    /// `None` for the sidecar's namespace.
    pub namespace: Option<String>,
    pub name: String,
    pub key: Option<String>,
}

impl SourceId {
    /// `suffix` completes a sentence that opens with the source's name.
    pub fn warning(&self, reason: &'static str, suffix: impl fmt::Display) -> Event {
        let event = Event::warning(reason, format!("{self}{suffix}"));
        // An Event lives in its object's namespace, and the sidecar writes to its own only.
        if self.namespace.is_none() { event.regarding(&format!("{:?}", self.kind), &self.name) } else { event }
    }
}

/// This text names the source in the merged Secret too.
impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ", self.kind)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, "{namespace}/"))?;
        f.write_str(&self.name)?;
        self.key.iter().try_for_each(|key| write!(f, " [{key}]"))
    }
}

/// The sources that exist or may exist, each with its data or the error from reading it.
pub type SourceContents = BTreeMap<SourceId, Result<DataMap, SourceError>>;

/// The reflectors of one kind, each with its source if it watches by name.
type Watches<K> = Vec<(Option<SourceId>, Reflector<K>)>;

pub struct CaSourceWatcher {
    secrets: Watches<Secret>,
    config_maps: Watches<ConfigMap>,
}

impl CaSourceWatcher {
    /// The named sources, and those of the sidecar's namespace that `selector` matches.
    pub fn watch(pod: &PodContext, named: &[CaSource], selector: Option<&str>) -> Self {
        Self {
            secrets: watch_kind(pod, SourceKind::Secret, named, selector),
            config_maps: watch_kind(pod, SourceKind::ConfigMap, named, selector),
        }
    }

    /// `None` until every watch has synced. A named source may fail instead, since RBAC may forbid it and it must not
    /// block the others. The label watch must sync, or removed sources could not be detected.
    pub fn snapshot(&mut self) -> Option<SourceContents> {
        let mut contents = SourceContents::new();
        let secrets = collect_contents(&mut self.secrets, SourceKind::Secret, &mut contents);
        let config_maps = collect_contents(&mut self.config_maps, SourceKind::ConfigMap, &mut contents);
        (secrets && config_maps).then_some(contents)
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = any_change(self.secrets.iter_mut().map(|(_, reflector)| reflector).collect::<Vec<_>>()) => {}
            () = any_change(self.config_maps.iter_mut().map(|(_, reflector)| reflector).collect::<Vec<_>>()) => {}
        }
    }
}

fn watch_kind<K: KeyValueObject>(
    pod: &PodContext,
    kind: SourceKind,
    named: &[CaSource],
    selector: Option<&str>,
) -> Watches<K> {
    let by_name = named.iter().filter(|source| source.kind == kind).map(|source| {
        let non_empty = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let namespace = non_empty(&source.namespace).filter(|namespace| *namespace != pod.namespace);
        let api = kube::Api::namespaced(pod.client.clone(), namespace.as_ref().unwrap_or(&pod.namespace));
        let id = SourceId { kind, namespace, name: source.name.clone(), key: non_empty(&source.key) };
        (Some(id), reflect(WatchSpec::named(api, &source.name).optional()))
    });
    let by_label = selector.map(|labels| (None, reflect(WatchSpec::labelled(pod.api(), labels))));
    by_name.chain(by_label).collect()
}

fn collect_contents(watches: &mut Watches<impl KeyValueObject>, kind: SourceKind, into: &mut SourceContents) -> bool {
    let mut is_synced = true;
    for (named, reflector) in watches {
        match (&*reflector.borrow_and_update(), &*named) {
            (SyncState::Synced(objects), _) => into.extend(objects.iter().map(|(name, object)| {
                let id = named.clone().unwrap_or(SourceId { kind, namespace: None, name: name.clone(), key: None });
                (id, Ok(object.data()))
            })),
            (SyncState::Failed(why), Some(id)) => {
                _ = into.insert(id.clone(), Err(SourceError::Unreadable(why.clone())))
            }
            _ => is_synced = false,
        }
    }
    is_synced
}

/// Each text completes a sentence that opens with the source's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SourceError {
    #[error(" cannot be read: {0}")]
    Unreadable(String),
    #[error(" has no key {}, only {present:?}: put the PEM under that key", wanted.join(" or "))]
    NoKey { wanted: Vec<String>, present: Vec<String> },
    #[error(", key {key}: {error}")]
    Content { key: String, error: BundleError },
}

impl SourceError {
    /// A source that is known to hold no CA withdraws those that it held.
    fn keeps_last_good(&self) -> bool {
        match self {
            Self::Unreadable(_) => true,
            Self::NoKey { .. } => false,
            Self::Content { error, .. } => error.may_contain_ca(),
        }
    }
}

/// Each source's CAs, or its last good CAs if it is unreadable or malformed.
pub fn read_bundles(
    contents: &SourceContents,
    last_good: &BundlesBySource,
    now: SystemTime,
) -> (BundlesBySource, Vec<Event>) {
    let (mut bundles, mut events) = (BundlesBySource::new(), Vec::new());
    for (id, content) in contents {
        let parsed = content.as_ref().map_err(Clone::clone).and_then(|data| read(id, data, now));
        let bundle = match parsed {
            Ok((key, parsed)) => {
                if !parsed.skipped.is_empty() {
                    let suffix =
                        format!(", key {key}: {}. Its other CAs are trusted.", BlockError::list(&parsed.skipped));
                    events.push(id.warning("CABlockLeftOut", suffix));
                }
                parsed.bundle
            }
            Err(error) => {
                let mut kept = last_good.get(&id.to_string()).cloned().unwrap_or_default();
                kept.retain(|certificate| error.keeps_last_good() && certificate.not_after() >= now);
                let effect = match kept.is_empty() {
                    true => "It is left out",
                    false => "Its last good CAs stay trusted until it is fixed, emptied or removed",
                };
                events.push(id.warning("CASourceInvalid", format!("{error}. {effect}.")));
                kept
            }
        };
        if !bundle.is_empty() {
            bundles.insert(id.to_string(), bundle);
        }
    }
    (bundles, events)
}

/// An empty `ca.crt` does not fall back to `tls.crt`, which may hold the CA that was just withdrawn.
fn read<'a>(id: &'a SourceId, data: &'a DataMap, now: SystemTime) -> Result<(&'a str, ParsedBundle), SourceError> {
    let wanted = id.key.as_deref().map_or(DEFAULT_KEYS.to_vec(), |key| vec![key]);
    let chosen = wanted.iter().find_map(|&key| Some((key, data.get(key)?.as_slice())));
    let (key, text) = chosen.ok_or_else(|| SourceError::NoKey {
        wanted: wanted.iter().map(ToString::to_string).collect(),
        present: data.keys().cloned().collect(),
    })?;
    let parsed = Bundle::read(text, now.into()).map_err(|error| SourceError::Content { key: key.into(), error })?;
    Ok((key, parsed))
}

/// The CAs of the named sources as one bundle, `None` until each has been listed or has failed.
pub fn watch_bundle(pod: &PodContext, sources: &[CaSource]) -> watch::Receiver<Option<Arc<Bundle>>> {
    let (mut sources, mut recorder) = (CaSourceWatcher::watch(pod, sources, None), EventRecorder::new(pod));
    let (sender, receiver) = watch::channel(None);
    spawn_finite("CA sources", async move {
        let mut bundles = BundlesBySource::new();
        while !sender.is_closed() {
            let now = SystemTime::now();
            if let Some(contents) = sources.snapshot() {
                let events;
                (bundles, events) = read_bundles(&contents, &bundles, now);
                recorder.set_active(events);
                publish(&sender, Some(Arc::new(union(&bundles))));
            }
            tokio::select! {
                () = sources.changed() => {}
                () = sleep_until_earliest(now, [union(&bundles).first_expiry().map(Into::into)]) => {}
            }
        }
    });
    receiver
}
