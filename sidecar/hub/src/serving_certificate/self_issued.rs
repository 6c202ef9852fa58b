//! The serving certificate that the sidecar issues, from a CA that signs nothing else.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Secret;
use spokegate_api::CA_CONFIG_MAP;
use spokegate_api::settings::HubSettings;
use spokegate_k8s::{Event, EventRecorder, ManagedObject, PodContext, SyncState};
use spokegate_pki::{
    bundle,
    issue::{CertificateAuthority, LeafSpec},
};
use spokegate_storage::serving_ca::{SERVING_CA_SECRET, ServingCa};

use super::{
    key_pair::{ValidatedKeyPair, tls_data},
    reconciled::Reconciled,
};

/// How far ahead another replica's clock may be.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);

pub struct SelfIssued {
    ca_secret: ManagedObject<Secret>,
    leaf_secret: ManagedObject<Secret>,
    ca_lifetime: Duration,
    leaf_lifetime: Duration,
    /// The last valid CA. It keeps signing while its Secret is missing or damaged.
    serving_ca: Option<ServingCa>,
    pair: Option<ValidatedKeyPair>,
    /// We issued `pair`, and its Secret does not hold it yet.
    is_unsaved: bool,
    recorder: EventRecorder,
}

impl SelfIssued {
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

    /// `is_ca_published` means that callers trust a self-issued CA, so that replacing it would lock them out.
    pub async fn reconcile(&mut self, names: Vec<String>, is_ca_published: bool, now: SystemTime) -> Reconciled {
        let ca_problem = self.reconcile_ca(is_ca_published, now).await.err();
        let leaf_problem = self.reconcile_leaf(&LeafSpec::server(names, self.leaf_lifetime), now).await.err();
        let published = self.serving_ca.as_ref().map(|serving_ca| serving_ca.published(now));
        let mut requeue_at = vec![self.ca_secret.retry_at(), self.leaf_secret.retry_at()];
        requeue_at.push(self.serving_ca.as_ref().map(ServingCa::next_transition_at));
        requeue_at.push(self.pair.as_ref().map(|pair| pair.leaf.renew_at()));
        requeue_at.extend(published.iter().flatten().map(|ca| Some(ca.not_after)));
        // While the CA is lost the ConfigMap is left unchanged: deleting it is how an operator requests a new CA.
        let cas = published.filter(|_| ca_problem.is_none());
        let cas = cas.map(|cas| cas.iter().filter_map(|ca| bundle::Certificate::from_der(ca.der())).collect());
        let events =
            [ca_problem.flatten(), leaf_problem, self.ca_secret.failure_event(), self.leaf_secret.failure_event()];
        Reconciled { pair: self.pair.clone(), cas, events: events.into_iter().flatten().collect(), requeue_at }
    }

    /// A CA is used only once the watch shows it, so replicas that race to create one all use the winner's. Fails if
    /// the Secret holds no valid CA, with an Event unless the failure is transient.
    async fn reconcile_ca(&mut self, is_ca_published: bool, now: SystemTime) -> Result<(), Option<Event>> {
        let ca_lost_event = |secret: &ManagedObject<Secret>, problem: String| {
            let advice = format!(
                "Restore it from a backup; or delete both it and ConfigMap {CA_CONFIG_MAP} for a new CA, which every \
                 caller's kubeconfig will then need."
            );
            Some(secret.warning("ServingCALost", format!("{problem}, and is not replaced. {advice}")))
        };
        let (next, outcome) = match self.ca_secret.observe() {
            SyncState::Pending => return Err(None),
            SyncState::Failed(reason) => return Err(Some(Event::warning("ReadFailed", reason))),
            SyncState::Synced(None) if is_ca_published => {
                let is_missing = self.ca_secret.confirm_not_found().await;
                return Err(ca_lost_event(&self.ca_secret, "is missing".into()).filter(|_| is_missing));
            }
            SyncState::Synced(None) => {
                let change = "A serving CA was made. Callers need its ca.crt".to_owned();
                (ServingCa::new(now, self.ca_lifetime).map(|serving_ca| (serving_ca, change)), Err(None))
            }
            // When an operator deletes both objects, the ConfigMap's watch may report first. Publishing the cached CA
            // again would cancel the request for a new one.
            SyncState::Synced(Some(_)) if !is_ca_published && self.ca_secret.confirm_not_found().await => {
                return Err(None);
            }
            SyncState::Synced(Some(data)) => {
                let serving_ca = ServingCa::from_data(&data);
                let serving_ca =
                    serving_ca.map_err(|problem| ca_lost_event(&self.ca_secret, format!("is damaged ({problem})")))?;
                let serving_ca = self.serving_ca.insert(serving_ca);
                if now < serving_ca.next_transition_at() {
                    // Writes nothing; it only clears a recorded write failure.
                    self.ca_secret.write_if_changed(data).await;
                    return Ok(());
                }
                (serving_ca.advance(now, self.ca_lifetime), Ok(()))
            }
        };
        let (serving_ca, change) =
            next.map_err(|error| self.ca_secret.warning("IssueFailed", format!("fails: {error}")))?;
        if self.ca_secret.write_if_changed(serving_ca.to_data()).await {
            let message = format!("{change}, from ConfigMap {CA_CONFIG_MAP} or by `spokegate kubeconfig`.");
            self.recorder.record(&Event::normal("ServingCAChanged", message).regarding("ConfigMap", CA_CONFIG_MAP));
        }
        outcome
    }

    /// Replicas share a leaf while their `LeafSpec`s are equal. In a rolling upgrade their SANs may differ: then each
    /// serves its own leaf, and stores it once.
    async fn reconcile_leaf(&mut self, desired: &LeafSpec, now: SystemTime) -> Result<(), Event> {
        let SyncState::Synced(data) = self.leaf_secret.observe() else { return Ok(()) };
        let stored = data.as_ref().and_then(|data| ValidatedKeyPair::from_data(data, now).ok());
        let Some(signer) = self.serving_ca.as_ref().map(|serving_ca| &serving_ca.signer) else {
            // With the CA lost, the stored leaf is all that a new replica can serve.
            self.pair = stored.or(self.pair.take());
            return Ok(());
        };
        let is_up_to_date = |pair: &Option<ValidatedKeyPair>| {
            pair.as_ref().is_some_and(|pair| is_up_to_date(pair, signer, desired, now))
        };
        if is_up_to_date(&stored) {
            (self.pair, self.is_unsaved) = (stored, false);
            self.leaf_secret.write_if_changed(data.unwrap_or_default()).await;
            return Ok(());
        }
        if !is_up_to_date(&self.pair) {
            let issued = signer.issue_with_new_key(desired, now).map_err(anyhow::Error::from);
            let pair = issued.and_then(|pem| Ok(ValidatedKeyPair::from_data(&tls_data(&pem), now)?));
            let pair = pair.map_err(|error| self.leaf_secret.warning("IssueFailed", format!("is stale: {error}")))?;
            (self.pair, self.is_unsaved) = (Some(pair), true);
        }
        if let Some(pair) = self.pair.as_ref().filter(|_| self.is_unsaved || stored.is_none()) {
            self.is_unsaved = !self.leaf_secret.write_if_changed(tls_data(&pair.pem)).await;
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

pub fn is_up_to_date(
    pair: &ValidatedKeyPair,
    signer: &CertificateAuthority,
    desired: &LeafSpec,
    now: SystemTime,
) -> bool {
    let leaf = &pair.leaf;
    // Renewal cannot extend a leaf that expires with its CA.
    let is_fresh = now < leaf.renew_at() || leaf.not_after >= signer.certificate().not_after;
    is_fresh
        && leaf.not_after <= now + desired.lifetime + MAX_CLOCK_SKEW
        && leaf.names == desired.names
        && leaf.is_signed_by(signer.certificate())
}
