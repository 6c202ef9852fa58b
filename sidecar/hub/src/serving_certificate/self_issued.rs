//! The serving certificate that the sidecar issues, from a CA that signs nothing else.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Secret;
use spokegate_api::settings::HubSettings;
use spokegate_k8s::{
    events::{Event, EventRecorder},
    managed_object::ManagedObject,
    pod_context::PodContext,
    reflector::SyncState,
};
use spokegate_pki::{
    bundle,
    issue::{CertificateAuthority, LeafSpec},
};
use spokegate_storage::serving_ca::{SERVING_CA_SECRET, ServingCa};

use super::{
    current::{CONFIG_MAP, Current},
    key_pair::{Pair, tls_data},
};

/// How far another replica's clock may be ahead.
const SKEW: Duration = Duration::from_secs(5 * 60);

pub struct Own {
    ca_secret: ManagedObject<Secret>,
    leaf_secret: ManagedObject<Secret>,
    ca_lifetime: Duration,
    leaf_lifetime: Duration,
    /// The last good one. It signs on while its Secret is missing or damaged.
    serving_ca: Option<ServingCa>,
    pair: Option<Pair>,
    /// We issued `pair`, and its Secret does not hold it yet.
    is_unsaved: bool,
    recorder: EventRecorder,
}

impl Own {
    pub fn new(pod: &PodContext, settings: &HubSettings) -> Self {
        Self {
            ca_secret: ManagedObject::new(pod, SERVING_CA_SECRET),
            leaf_secret: ManagedObject::new(pod, &settings.user_server.serving_secret_name),
            ca_lifetime: settings.certificates.serving_ca_lifetime,
            leaf_lifetime: settings.certificates.serving_lifetime,
            serving_ca: None,
            pair: None,
            is_unsaved: false,
            recorder: EventRecorder::new(pod),
        }
    }

    /// `is_relied_on` says that callers were given a CA of ours, so that a new one would shut them out.
    pub async fn step(&mut self, names: Vec<String>, is_relied_on: bool, now: SystemTime) -> Current {
        let ca_problem = self.tend_ca(is_relied_on, now).await.err();
        let leaf_problem = self.tend_leaf(&LeafSpec::server(names, self.leaf_lifetime), now).await.err();
        let published = self.serving_ca.as_ref().map(|serving_ca| serving_ca.published(now));
        let mut wake = vec![self.ca_secret.retry_at(), self.leaf_secret.retry_at()];
        wake.push(self.serving_ca.as_ref().map(ServingCa::next_transition_at));
        wake.push(self.pair.as_ref().map(|pair| pair.leaf.renew_at()));
        wake.extend(published.iter().flatten().map(|ca| Some(ca.not_after)));
        // While the CA is lost the ConfigMap is left alone: deleting it is how one asks for a new CA.
        let cas = published.filter(|_| ca_problem.is_none());
        let cas = cas.map(|cas| cas.iter().filter_map(|ca| bundle::Certificate::from_der(ca.der())).collect());
        let events =
            [ca_problem.flatten(), leaf_problem, self.ca_secret.failure_event(), self.leaf_secret.failure_event()];
        Current { pair: self.pair.clone(), cas, events: events.into_iter().flatten().collect(), wake }
    }

    /// A CA counts only once the watch shows it, so replicas that race to write one all use the winner's.
    /// Fails if the Secret holds no good CA, with a report unless that is about to change.
    async fn tend_ca(&mut self, is_relied_on: bool, now: SystemTime) -> Result<(), Option<Event>> {
        let lost = |keeper: &ManagedObject<Secret>, problem: String| {
            let advice = format!(
                "Restore it from a backup; or delete both it and ConfigMap {CONFIG_MAP} for a new CA, which every \
                 caller's kubeconfig will then need."
            );
            Some(keeper.warning("ServingCALost", format!("{problem}, and is not replaced. {advice}")))
        };
        let (stage, outcome) = match self.ca_secret.observe() {
            SyncState::Pending => return Err(None),
            SyncState::Failed(reason) => return Err(Some(Event::warning("ReadFailed", reason))),
            SyncState::Synced(None) if is_relied_on => {
                let is_missing = self.ca_secret.confirm_not_found().await;
                return Err(lost(&self.ca_secret, "is missing".into()).filter(|_| is_missing));
            }
            SyncState::Synced(None) => {
                let news = "A serving CA was made. Callers need its ca.crt".to_owned();
                (ServingCa::new(now, self.ca_lifetime).map(|serving_ca| (serving_ca, news)), Err(None))
            }
            SyncState::Synced(Some(data)) => {
                let serving_ca = ServingCa::from_data(&data);
                let serving_ca =
                    serving_ca.map_err(|problem| lost(&self.ca_secret, format!("is damaged ({problem})")))?;
                let serving_ca = self.serving_ca.insert(serving_ca);
                if now < serving_ca.next_transition_at() {
                    // This only forgets a failed write.
                    self.ca_secret.write_if_changed(data).await;
                    return Ok(());
                }
                (serving_ca.advance(now, self.ca_lifetime), Ok(()))
            }
        };
        let (serving_ca, news) =
            stage.map_err(|error| self.ca_secret.warning("IssueFailed", format!("fails: {error}")))?;
        if self.ca_secret.write_if_changed(serving_ca.to_data()).await {
            let message = format!("{news}, from ConfigMap {CONFIG_MAP} or by `spokegate kubeconfig`.");
            self.recorder.record(&Event::normal("ServingCAChanged", message).regarding("ConfigMap", CONFIG_MAP));
        }
        outcome
    }

    /// Replicas share a leaf while they want the same. In a rolling upgrade they may want different
    /// names: then each serves its own, and stores it once.
    async fn tend_leaf(&mut self, wanted: &LeafSpec, now: SystemTime) -> Result<(), Event> {
        let SyncState::Synced(data) = self.leaf_secret.observe() else { return Ok(()) };
        let stored = data.as_ref().and_then(|data| Pair::from_data(data, now).ok());
        let Some(signer) = self.serving_ca.as_ref().map(|serving_ca| &serving_ca.signer) else {
            // With the CA lost, the stored leaf is all that a new replica can serve.
            self.pair = stored.or(self.pair.take());
            return Ok(());
        };
        let fits = |pair: &Option<Pair>| pair.as_ref().is_some_and(|pair| fits(pair, signer, wanted, now));
        if fits(&stored) {
            (self.pair, self.is_unsaved) = (stored, false);
            self.leaf_secret.write_if_changed(data.unwrap_or_default()).await;
            return Ok(());
        }
        if !fits(&self.pair) {
            let issued = signer.issue_with_new_key(wanted, now).map_err(|error| error.to_string());
            let pair = issued.and_then(|keyed| Pair::from_data(&tls_data(&keyed), now));
            let pair = pair.map_err(|error| self.leaf_secret.warning("IssueFailed", format!("is stale: {error}")))?;
            (self.pair, self.is_unsaved) = (Some(pair), true);
        }
        if let Some(pair) = self.pair.as_ref().filter(|_| self.is_unsaved || stored.is_none()) {
            self.is_unsaved = !self.leaf_secret.write_if_changed(tls_data(&pair.keyed)).await;
        }
        Ok(())
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.ca_secret.changed() => {}
            () = self.leaf_secret.changed() => {}
        }
    }
}

pub fn fits(pair: &Pair, signer: &CertificateAuthority, wanted: &LeafSpec, now: SystemTime) -> bool {
    let leaf = &pair.leaf;
    // Renewal cannot lengthen a leaf that ends with its CA.
    let is_fresh = now < leaf.renew_at() || leaf.not_after >= signer.certificate().not_after;
    is_fresh
        && leaf.not_after <= now + wanted.lifetime + SKEW
        && leaf.names == wanted.names
        && leaf.is_signed_by(signer.certificate())
}
