//! Merges the client CA sources and the revocations into what Envoy and the verifier trust.

use std::{collections::BTreeSet, sync::Arc, time::SystemTime};

use futures::future::{BoxFuture, OptionFuture};
use k8s_openapi::api::core::v1::Secret;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use sha2::{Digest, Sha256};
use spokegate_api::settings::CaSource;
use spokegate_k8s::{
    Event, EventRecorder, ManagedObject, PodContext, SyncState,
    ca_sources::{self, CaSourceWatcher, SourceContents},
};
use spokegate_pki::bundle::{self, Certificate, read_chain};
use spokegate_storage::merged_client_ca::{MERGED_SECRET, MergedClientCa, SOURCE_LABEL};
use spokegate_supervisor::{any_change, latest, sleep_until_earliest, spawn};
use tokio::sync::watch;

use super::verifier::ClientCertVerifier;
use crate::{config_applied::ConfigApplied, revocation::RevocationReconciler};

/// What Envoy needs to ask for a client certificate, and the filter to cache its verification.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientTrust {
    /// Empty if there is no client CA.
    pub bundle_pem: String,
    /// Changes whenever a verification result might, and never repeats. It keys the filter's cache.
    pub digest: String,
}

impl ClientTrust {
    /// Envoy lags behind the verifier, so the filter may have cached a later verifier's result under this digest. If
    /// reverting that later change restored the digest, the stale result would be used again.
    pub(super) fn new(verifier: &ClientCertVerifier, since: SystemTime) -> Self {
        let digest = hex::encode(Sha256::digest(format!("{verifier:?} {since:?}")));
        Self { bundle_pem: verifier.anchors.to_pem(), digest }
    }
}

/// CAs as PEM, or `None` while they are not known.
pub type ReservedCas = watch::Receiver<Option<Arc<String>>>;

pub struct Outputs {
    pub trust: watch::Receiver<Option<Arc<ClientTrust>>>,
    pub verifier: watch::Receiver<Option<Arc<ClientCertVerifier>>>,
}

/// `reserved` are the gateway's fleet and serving CAs, which must never authenticate a client.
pub fn start(
    pod: &PodContext,
    named: &[CaSource],
    reserved: [ReservedCas; 2],
    applied: ConfigApplied,
    registry: &mut Registry,
) -> Outputs {
    let (trust_sender, trust) = watch::channel(None);
    let (verifier_sender, verifier) = watch::channel(None);
    let reconciler = ClientCaReconciler {
        sources: CaSourceWatcher::watch(pod, named, Some(&format!("{}={}", SOURCE_LABEL.0, SOURCE_LABEL.1))),
        revocations: RevocationReconciler::new(pod),
        applied,
        pending_ack: None,
        reserved,
        merged: ManagedObject::new(pod, MERGED_SECRET),
        merged_ca: MergedClientCa::default(),
        is_dirty: false,
        recorder: EventRecorder::new(pod),
        metrics: Metrics::new(registry),
        trust: trust_sender,
        verifier: verifier_sender,
    };
    spawn("client CA reconciler", reconciler.run());
    Outputs { trust, verifier }
}

struct ClientCaReconciler {
    sources: CaSourceWatcher,
    revocations: RevocationReconciler,
    applied: ConfigApplied,
    /// Completes when Envoy has the latest digest, so that the filter uses no cached result of an earlier verifier.
    pending_ack: Option<BoxFuture<'static, ()>>,
    reserved: [ReservedCas; 2],
    merged: ManagedObject<Secret>,
    merged_ca: MergedClientCa,
    /// `merged_ca` is newer than the Secret. Otherwise the Secret is authoritative, so that replicas agree.
    is_dirty: bool,
    recorder: EventRecorder,
    metrics: Metrics,
    trust: watch::Sender<Option<Arc<ClientTrust>>>,
    verifier: watch::Sender<Option<Arc<ClientCertVerifier>>>,
}

impl ClientCaReconciler {
    async fn run(mut self) {
        loop {
            let now = SystemTime::now();
            self.reconcile(now).await;
            let expiry = bundle::union(&self.merged_ca.bundles).first_expiry().map(Into::into);
            let deadlines = [expiry, self.merged.retry_at(), self.revocations.retry_at()];
            tokio::select! {
                () = self.sources.changed() => {}
                () = self.merged.changed() => {}
                () = self.revocations.changed() => {}
                Some(()) = OptionFuture::from(self.pending_ack.as_mut()) => self.pending_ack = None,
                () = any_change(&mut self.reserved) => {}
                () = sleep_until_earliest(now, deadlines) => {}
            }
        }
    }

    async fn reconcile(&mut self, now: SystemTime) {
        let (Some(contents), true, SyncState::Synced(stored), Some(reserved)) =
            (self.sources.snapshot(), self.revocations.is_synced(), self.merged.observe(), self.reserved_keys())
        else {
            return;
        };
        if let Some(stored) = stored.as_ref().filter(|_| !self.is_dirty).and_then(MergedClientCa::from_data) {
            self.merged_ca = stored;
        }
        let (bundles, mut events) = merge(&contents, &self.merged_ca, &reserved, now);
        self.merged_ca.bundles = bundles;
        let mut observation = self.revocations.observe(&mut self.merged_ca, now).await;

        let anchors = bundle::union(&self.merged_ca.bundles);
        let verifier = Arc::new(ClientCertVerifier { anchors, revoked: observation.digests.take(), reserved });
        if self.verifier.borrow().as_ref() != Some(&verifier) {
            // Publish the verifier first: the filter calls it again as soon as the digest changes.
            self.verifier.send_replace(Some(verifier.clone()));
            self.trust.send_replace(Some(Arc::new(ClientTrust::new(&verifier, now))));
            self.pending_ack = Some((self.applied)());
        }
        self.metrics.update(&self.merged_ca, &verifier);

        events.extend(self.revocations.save(observation, self.pending_ack.is_none(), now).await);
        self.is_dirty = !self.merged.write_if_changed(self.merged_ca.to_data()).await;
        self.metrics.problems.set(self.recorder.set_active(events.into_iter().chain(self.merged.failure_event())));
    }

    fn reserved_keys(&mut self) -> Option<BTreeSet<String>> {
        let pems: Option<Vec<_>> = self.reserved.iter_mut().map(latest).collect();
        let certificates = pems?.into_iter().flat_map(|text| read_chain(text.as_str()).unwrap_or_default());
        Some(certificates.map(|certificate| certificate.key_id()).collect())
    }
}

/// Each source's CAs, except those with a `reserved` key.
pub(super) fn merge(
    contents: &SourceContents,
    merged_ca: &MergedClientCa,
    reserved: &BTreeSet<String>,
    now: SystemTime,
) -> (bundle::BundlesBySource, Vec<Event>) {
    // If the merged Secret were a source too, no CA could ever be removed.
    let (outputs, contents): (SourceContents, SourceContents) =
        contents.clone().into_iter().partition(|(id, _)| id.namespace.is_none() && id.name == MERGED_SECRET);
    let (mut bundles, mut events) = ca_sources::read_bundles(&contents, &merged_ca.bundles, now);
    events.extend(
        outputs.keys().map(|id| id.warning("CASourceInvalid", " is the merged output, and cannot be a source.")),
    );

    let is_reserved = |certificate: &Certificate| reserved.contains(&certificate.key_id());
    for id in contents.keys() {
        let Some(bundle) = bundles.get_mut(&id.to_string()) else { continue };
        for subject in bundle.iter().filter(|certificate| is_reserved(certificate)).map(Certificate::subject) {
            let suffix = format!(
                ": {subject:?} is the fleet CA or the serving CA, which cannot authenticate clients. It is left out; \
                 use a CA with another key for clients."
            );
            events.push(id.warning("CABlockLeftOut", suffix));
        }
        bundle.retain(|certificate| !is_reserved(certificate));
    }
    bundles.retain(|_, bundle| !bundle.is_empty());
    (bundles, events)
}

#[derive(Default)]
struct Metrics {
    expiry: Family<[(&'static str, String); 1], Gauge>,
    certificates: Gauge,
    revocations: Gauge,
    problems: Gauge,
}

impl Metrics {
    fn new(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let registry = registry.sub_registry_with_prefix("client_ca");
        registry.register("expiry_timestamp_seconds", "When a source's first CA expires", metrics.expiry.clone());
        registry.register("certificates", "CAs in the merged client CA", metrics.certificates.clone());
        registry.register("revocations", "Revoked keys and serial numbers", metrics.revocations.clone());
        registry.register("problems", "Problems with client CAs; each has an Event", metrics.problems.clone());
        metrics
    }

    fn update(&self, merged_ca: &MergedClientCa, verifier: &ClientCertVerifier) {
        self.expiry.clear();
        for (source, bundle) in &merged_ca.bundles {
            let expiry = bundle.first_expiry().map_or(0, |expiry| expiry.unix_timestamp());
            self.expiry.get_or_create(&[("source", source.clone())]).set(expiry);
        }
        self.certificates.set(verifier.anchors.len() as i64);
        self.revocations.set(verifier.revoked.as_ref().map_or(0, BTreeSet::len) as i64);
    }
}
