//! Secrets and ConfigMaps that hold CA certificates, and what each gives to a bundle.

use std::{collections::BTreeMap, fmt, sync::Arc, time::SystemTime};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use spokegate_api::{
    key_value::{Data, Holder},
    settings::{CaSource, SourceKind},
};
use spokegate_pki::bundle::{Bundle, BundleError, Given, Problem, Reading, union};
use spokegate_supervisor::{
    channel::{any_change, publish},
    requeue::sleep_until,
};
use tokio::sync::watch;

use crate::{
    events::{Report, Reporter},
    pod_context::{Home, mirror},
    reflector::{Mirror, Seen, Selection},
};

const DEFAULT_KEYS: [&str; 2] = ["ca.crt", "tls.crt"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceId {
    pub kind: SourceKind,
    /// Absent for the sidecar's own.
    pub namespace: Option<String>,
    pub name: String,
    pub key: Option<String>,
}

impl SourceId {
    /// `predicate` completes a sentence that opens with the source's name.
    pub fn warning(&self, reason: &'static str, predicate: impl fmt::Display) -> Report {
        let report = Report::warning(reason, format!("{self}{predicate}"));
        // An Event lives in its object's namespace, and the sidecar writes to its own only.
        if self.namespace.is_none() { report.about(&format!("{:?}", self.kind), &self.name) } else { report }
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

/// The sources that exist or may exist, each with its data or the reason why that cannot be had.
pub type Contents = BTreeMap<SourceId, Result<Data, String>>;

pub struct Sources {
    secrets: Vec<(Option<SourceId>, Mirror<Secret>)>,
    config_maps: Vec<(Option<SourceId>, Mirror<ConfigMap>)>,
}

impl Sources {
    /// The named sources, and those of the sidecar's namespace that `selector` matches.
    pub fn watch(home: &Home, named: &[CaSource], selector: Option<&str>) -> Self {
        Self {
            secrets: watch_kind(home, SourceKind::Secret, named, selector),
            config_maps: watch_kind(home, SourceKind::ConfigMap, named, selector),
        }
    }

    /// `None` until every watch has had a first answer. A named source may be refused to us, and must
    /// not hold up the others; without the labelled ones, we could not tell which were removed.
    pub fn look(&mut self) -> Option<Contents> {
        let mut contents = Contents::new();
        let secrets = look_at(&mut self.secrets, SourceKind::Secret, &mut contents);
        let config_maps = look_at(&mut self.config_maps, SourceKind::ConfigMap, &mut contents);
        (secrets && config_maps).then_some(contents)
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = any_change(self.secrets.iter_mut().map(|(_, watched)| watched).collect::<Vec<_>>()) => {}
            () = any_change(self.config_maps.iter_mut().map(|(_, watched)| watched).collect::<Vec<_>>()) => {}
        }
    }
}

fn watch_kind<K: Holder>(
    home: &Home,
    kind: SourceKind,
    named: &[CaSource],
    selector: Option<&str>,
) -> Vec<(Option<SourceId>, Mirror<K>)> {
    let by_name = named.iter().filter(|source| source.kind == kind).map(|source| {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let namespace = given(&source.namespace).filter(|namespace| *namespace != home.namespace);
        let api = kube::Api::namespaced(home.client.clone(), namespace.as_ref().unwrap_or(&home.namespace));
        let id = SourceId { kind, namespace, name: source.name.clone(), key: given(&source.key) };
        (Some(id), mirror(Selection::named(api, &source.name)))
    });
    let by_label = selector.map(|labels| (None, mirror(Selection::labelled(home.api(), labels))));
    by_name.chain(by_label).collect()
}

fn look_at<K: Holder>(watches: &mut [(Option<SourceId>, Mirror<K>)], kind: SourceKind, into: &mut Contents) -> bool {
    let mut complete = true;
    for (named, watched) in watches {
        match (&*watched.borrow_and_update(), &*named) {
            (Seen::Known(objects), _) => into.extend(objects.iter().map(|(name, object)| {
                let id = named.clone().unwrap_or(SourceId { kind, namespace: None, name: name.clone(), key: None });
                (id, Ok(object.data()))
            })),
            (Seen::Failed(reason), Some(id)) => drop(into.insert(id.clone(), Err(reason.clone()))),
            _ => complete = false,
        }
    }
    complete
}

/// Each text completes a sentence that opens with the source's name.
#[derive(Debug, thiserror::Error)]
enum SourceError {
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
            Self::Content { error, .. } => error.may_hide_a_ca(),
        }
    }
}

/// What each source gives now: its CAs, or its last good ones if it is damaged.
pub fn gather(contents: &Contents, last_good: &Given, now: SystemTime) -> (Given, Vec<Report>) {
    let (mut given, mut reports) = (Given::new(), Vec::new());
    for (id, content) in contents {
        let data = content.as_ref().map_err(|reason| SourceError::Unreadable(reason.clone()));
        let reading = data.and_then(|data| read(id, data, now));
        let bundle = match reading {
            Ok((key, reading)) => {
                if !reading.left_out.is_empty() {
                    let problems = Problem::list(&reading.left_out);
                    reports
                        .push(id.warning("CABlockLeftOut", format!(", key {key}: {problems}. Its other CAs count.")));
                }
                reading.bundle
            }
            Err(problem) => {
                let mut kept = last_good.get(&id.to_string()).cloned().unwrap_or_default();
                kept.retain(|certificate| problem.keeps_last_good() && certificate.not_after() >= now);
                let effect = match kept.is_empty() {
                    true => "It is left out",
                    false => "Its last good CAs stay trusted until it is mended, emptied or removed",
                };
                reports.push(id.warning("CASourceInvalid", format!("{problem}. {effect}.")));
                kept
            }
        };
        if !bundle.is_empty() {
            given.insert(id.to_string(), bundle);
        }
    }
    (given, reports)
}

/// An empty `ca.crt` does not fall back to `tls.crt`, which may hold the CA that was just withdrawn.
fn read<'a>(id: &'a SourceId, data: &'a Data, now: SystemTime) -> Result<(&'a str, Reading), SourceError> {
    let wanted = id.key.as_deref().map_or(DEFAULT_KEYS.to_vec(), |key| vec![key]);
    let chosen = wanted.iter().find_map(|&key| Some((key, data.get(key)?.as_slice())));
    let (key, text) = chosen.ok_or_else(|| SourceError::NoKey {
        wanted: wanted.iter().map(ToString::to_string).collect(),
        present: data.keys().cloned().collect(),
    })?;
    let reading = Bundle::read(text, now.into()).map_err(|error| SourceError::Content { key: key.into(), error })?;
    Ok((key, reading))
}

/// The CAs of the named sources as one bundle, `None` until each was asked for once.
pub fn watch_roots(
    client: &kube::Client,
    namespace: &str,
    replica: &str,
    sources: Vec<CaSource>,
) -> watch::Receiver<Option<Arc<Bundle>>> {
    let home = Home::new(client, namespace, replica);
    let (mut sources, mut reporter) = (Sources::watch(&home, &sources, None), Reporter::new(&home));
    let (sender, receiver) = watch::channel(None);
    tokio::spawn(async move {
        let mut given = Given::new();
        while !sender.is_closed() {
            let now = SystemTime::now();
            if let Some(contents) = sources.look() {
                let reports;
                (given, reports) = gather(&contents, &given, now);
                reporter.set(reports);
                publish(&sender, Some(Arc::new(union(&given))));
            }
            tokio::select! {
                () = sources.changed() => {}
                () = sleep_until(now, [union(&given).first_expiry().map(Into::into)]) => {}
            }
        }
    });
    receiver
}
