//! The serving certificate that the sidecar issues, from a CA that signs nothing else.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Secret;
use spokegate_api::settings::HubSettings;
use spokegate_k8s::{
    events::{Report, Reporter},
    managed_object::Keeper,
    pod_context::Home,
    reflector::Seen,
};
use spokegate_pki::{
    bundle,
    issue::{Authority, Leaf},
};
use spokegate_storage::serving_ca::{Lineage, SERVING_CA_SECRET};

use super::{
    current::{CONFIG_MAP, Current},
    key_pair::{Pair, tls_data},
};

/// How far another replica's clock may be ahead.
const SKEW: Duration = Duration::from_secs(5 * 60);

pub struct Own {
    ca_secret: Keeper<Secret>,
    leaf_secret: Keeper<Secret>,
    ca_lifetime: Duration,
    leaf_lifetime: Duration,
    /// The last good one. It signs on while its Secret is missing or damaged.
    lineage: Option<Lineage>,
    pair: Option<Pair>,
    /// We issued `pair`, and its Secret does not hold it yet.
    is_unsaved: bool,
    reporter: Reporter,
}

impl Own {
    pub fn new(home: &Home, settings: &HubSettings) -> Self {
        Self {
            ca_secret: Keeper::new(home, SERVING_CA_SECRET),
            leaf_secret: Keeper::new(home, &settings.user_server.serving_secret_name),
            ca_lifetime: settings.certificates.serving_ca_lifetime,
            leaf_lifetime: settings.certificates.serving_lifetime,
            lineage: None,
            pair: None,
            is_unsaved: false,
            reporter: Reporter::new(home),
        }
    }

    /// `is_relied_on` says that callers were given a CA of ours, so that a new one would shut them out.
    pub async fn step(&mut self, names: Vec<String>, is_relied_on: bool, now: SystemTime) -> Current {
        let ca_problem = self.tend_ca(is_relied_on, now).await.err();
        let leaf_problem = self.tend_leaf(&Leaf::server(names, self.leaf_lifetime), now).await.err();
        let published = self.lineage.as_ref().map(|lineage| lineage.published(now));
        let mut wake = vec![self.ca_secret.retry_at(), self.leaf_secret.retry_at()];
        wake.push(self.lineage.as_ref().map(Lineage::due));
        wake.push(self.pair.as_ref().map(|pair| pair.leaf.renew_at()));
        wake.extend(published.iter().flatten().map(|ca| Some(ca.not_after)));
        // While the CA is lost the ConfigMap is left alone: deleting it is how one asks for a new CA.
        let cas = published.filter(|_| ca_problem.is_none());
        let cas = cas.map(|cas| cas.iter().filter_map(|ca| bundle::Certificate::from_der(ca.der())).collect());
        let reports = [ca_problem.flatten(), leaf_problem, self.ca_secret.failure(), self.leaf_secret.failure()];
        Current { pair: self.pair.clone(), cas, reports: reports.into_iter().flatten().collect(), wake }
    }

    /// A CA counts only once the watch shows it, so replicas that race to write one all use the winner's.
    /// Fails if the Secret holds no good CA, with a report unless that is about to change.
    async fn tend_ca(&mut self, is_relied_on: bool, now: SystemTime) -> Result<(), Option<Report>> {
        let lost = |keeper: &Keeper<Secret>, problem: String| {
            let advice = format!(
                "Restore it from a backup; or delete both it and ConfigMap {CONFIG_MAP} for a new CA, which every \
                 caller's kubeconfig will then need."
            );
            Some(keeper.warning("ServingCALost", format!("{problem}, and is not replaced. {advice}")))
        };
        let (stage, outcome) = match self.ca_secret.look() {
            Seen::Pending => return Err(None),
            Seen::Failed(reason) => return Err(Some(Report::warning("ReadFailed", reason))),
            Seen::Known(None) if is_relied_on => {
                let is_missing = self.ca_secret.is_surely_missing().await;
                return Err(lost(&self.ca_secret, "is missing".into()).filter(|_| is_missing));
            }
            Seen::Known(None) => {
                let news = "A serving CA was made. Callers need its ca.crt".to_owned();
                (Lineage::new(now, self.ca_lifetime).map(|lineage| (lineage, news)), Err(None))
            }
            Seen::Known(Some(data)) => {
                let lineage = Lineage::from_data(&data);
                let lineage = lineage.map_err(|problem| lost(&self.ca_secret, format!("is damaged ({problem})")))?;
                let lineage = self.lineage.insert(lineage);
                if now < lineage.due() {
                    // This only forgets a failed write.
                    self.ca_secret.keep(data).await;
                    return Ok(());
                }
                (lineage.advance(now, self.ca_lifetime), Ok(()))
            }
        };
        let (lineage, news) =
            stage.map_err(|error| self.ca_secret.warning("IssueFailed", format!("fails: {error}")))?;
        if self.ca_secret.keep(lineage.to_data()).await {
            let message = format!("{news}, from ConfigMap {CONFIG_MAP} or by `spokegate kubeconfig`.");
            self.reporter.send(&Report::news("ServingCAChanged", message).about("ConfigMap", CONFIG_MAP));
        }
        outcome
    }

    /// Replicas share a leaf while they want the same. In a rolling upgrade they may want different
    /// names: then each serves its own, and stores it once.
    async fn tend_leaf(&mut self, wanted: &Leaf, now: SystemTime) -> Result<(), Report> {
        let Seen::Known(data) = self.leaf_secret.look() else { return Ok(()) };
        let stored = data.as_ref().and_then(|data| Pair::from_data(data, now).ok());
        let Some(signer) = self.lineage.as_ref().map(|lineage| &lineage.signer) else {
            // With the CA lost, the stored leaf is all that a new replica can serve.
            self.pair = stored.or(self.pair.take());
            return Ok(());
        };
        let fits = |pair: &Option<Pair>| pair.as_ref().is_some_and(|pair| fits(pair, signer, wanted, now));
        if fits(&stored) {
            (self.pair, self.is_unsaved) = (stored, false);
            self.leaf_secret.keep(data.unwrap_or_default()).await;
            return Ok(());
        }
        if !fits(&self.pair) {
            let issued = signer.issue_keyed(wanted, now).map_err(|error| error.to_string());
            let pair = issued.and_then(|keyed| Pair::from_data(&tls_data(&keyed), now));
            let pair = pair.map_err(|error| self.leaf_secret.warning("IssueFailed", format!("is stale: {error}")))?;
            (self.pair, self.is_unsaved) = (Some(pair), true);
        }
        if let Some(pair) = self.pair.as_ref().filter(|_| self.is_unsaved || stored.is_none()) {
            self.is_unsaved = !self.leaf_secret.keep(tls_data(&pair.keyed)).await;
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

pub fn fits(pair: &Pair, signer: &Authority, wanted: &Leaf, now: SystemTime) -> bool {
    let leaf = &pair.leaf;
    // Renewal cannot lengthen a leaf that ends with its CA.
    let is_fresh = now < leaf.renew_at() || leaf.not_after >= signer.certificate().not_after;
    is_fresh
        && leaf.not_after <= now + wanted.lifetime + SKEW
        && leaf.names == wanted.names
        && leaf.is_signed_by(signer.certificate())
}
