//! Reconciles the fleet CA: creates its Secret, advances rotations, and publishes the trust bundle in a ConfigMap.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context as _;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
    runtime::events::EventType::{self, Normal, Warning},
};
use spokegate_api::timestamp::rfc3339;
use spokegate_k8s::{ObjectMap, Reflector, SyncState, WatchSpec};
use spokegate_pki::bundle::Certificate;
use spokegate_pki::issue::{CertificateAuthority, IssueError, IssuedCertificate};
use spokegate_storage::{
    fleet_ca::{self, AgentTrustStatus, FleetCa, RotationInput, RotationRequest},
    hub_secret::{HubSecret, HubSecretContent, fleet_ca_secret},
};
use spokegate_supervisor::{Backoff, changed, idle, sleep_until};

use crate::{
    certificates::{CA_RECOVERY_ADVICE, stored_ca},
    context::{Context, Sources},
    fleet::index::FleetIndex,
    konnectivity::{TlsConfigError, tls_secret},
};

/// An Event's note has room for about this many cluster names.
const MAX_CLUSTERS_PER_EVENT: usize = 12;
/// During a rotation each reconcile reads every agent's status, and every agent changes it.
const PAUSE_PER_AGENT: Duration = Duration::from_micros(100);

struct FleetCaReconciler {
    ctx: Arc<Context>,
    sources: Sources,
    config_maps: Api<ConfigMap>,
    published: Reflector<ConfigMap>,
    /// Deduplicates warning Events.
    last_warning: Option<String>,
    /// The least time until the next reconcile.
    pause: Duration,
}

pub async fn run(ctx: Arc<Context>, sources: Sources) {
    let config_maps = ctx.pod.api();
    let published = WatchSpec::named(config_maps.clone(), fleet_ca::NAME).reflect();
    let mut reconciler =
        FleetCaReconciler { ctx, sources, config_maps, published, last_warning: None, pause: Duration::ZERO };
    let mut backoff = Backoff::for_api_server();
    loop {
        let result = reconciler.reconcile().await.inspect(|_| backoff.reset());
        let requeue_at = result.unwrap_or_else(|error| {
            reconciler.ctx.record_error(&error);
            Some(backoff.next_deadline())
        });
        idle(tokio::time::sleep(reconciler.pause)).await;
        tokio::select! {
            () = changed(&mut reconciler.sources.secrets) => {}
            () = changed(&mut reconciler.sources.index) => {}
            () = changed(&mut reconciler.sources.addresses) => {}
            () = changed(&mut reconciler.published) => {}
            () = sleep_until(requeue_at) => {}
        }
    }
}

impl FleetCaReconciler {
    /// Returns when to requeue.
    async fn reconcile(&mut self) -> anyhow::Result<Option<SystemTime>> {
        let (ctx, now) = (self.ctx.clone(), SystemTime::now());
        let settings = &ctx.settings.certificates;
        let is_indexed = self.sources.index.borrow_and_update().is_some();
        let addresses = self.sources.addresses.borrow_and_update().iter().map(|it| format!("{it}\n")).collect();
        let published = self.published.borrow_and_update().single();
        let read = self.sources.secrets.borrow_and_update().synced().map(|secrets| {
            let existing = settings.existing_ca_secret.as_ref().map(|name| existing_ca(secrets, name, now));
            (secrets.get(fleet_ca::NAME).cloned(), stored_ca(secrets), existing)
        });
        let Some((secret, stored, existing)) = read.filter(|_| is_indexed) else { return Ok(None) };
        let request = match secret.as_ref().map(|secret| &secret.content) {
            Some(HubSecretContent::FleetCa { request, .. }) => *request,
            _ => None,
        };
        let is_rotating = stored.as_ref().is_ok_and(|ca| ca.rotation.is_some());
        let agents = if is_rotating { self.read_index(agent_trust_statuses) } else { Vec::new() };
        self.pause = PAUSE_PER_AGENT * agents.len() as u32;
        let usable = existing.as_ref().map(|existing| existing.as_ref().ok());
        let input = RotationInput { now, request, existing_ca: usable, agents: &agents, settings };
        let mut warning = match (&settings.existing_ca_secret, &existing) {
            (Some(name), Some(Err(error))) => {
                Some(format!("cannot use the CA in certificates.existingCASecret ({name}): {error}"))
            }
            _ => None,
        };

        let requeue_at = match stored {
            Ok(ca) => {
                let next = ca.next_state(&input).context("cannot rotate the fleet CA")?;
                if next != *ca || request.is_some() {
                    ctx.write_secret(fleet_ca_secret(secret.as_deref(), &next)).await?;
                    if let Some((type_, reason, note)) = rotation_event(&ca, &next, &input) {
                        self.record_event(type_, reason, &note).await;
                    }
                } else if let SyncState::Synced(published) = published {
                    self.publish_trust_bundle(published.as_deref(), &ca, addresses).await?;
                }
                // A past deadline with no transition to make must not cause a busy loop.
                next.next_transition_at(existing.is_some()).filter(|due| *due > now)
            }
            Err(error) => {
                // A user-provided CA is unchanged, so recreating the state from it loses nothing.
                let is_safe_to_create =
                    secret.is_none() && (!self.read_index(FleetIndex::had_ca) || existing.is_some());
                if !is_safe_to_create && request != Some(RotationRequest::Forced) {
                    warning = Some(format!("{error}, and is not replaced; {CA_RECOVERY_ADVICE}"));
                } else if let Some(ca) = FleetCa::create(&input)? {
                    ctx.write_secret(fleet_ca_secret(secret.as_deref(), &ca)).await?;
                    let type_ = if self.sources.fleet_size() == 0 { Normal } else { Warning };
                    let note = format!("{error}; the fleet CA is now {}", ca.signer_id());
                    self.record_event(type_, "FleetCACreated", &note).await;
                }
                None
            }
        };
        if let Some(note) = warning.as_ref().filter(|_| warning != self.last_warning) {
            self.record_event(Warning, "FleetCAUnusable", note).await;
        }
        self.last_warning = warning;
        Ok(requeue_at)
    }

    fn read_index<T: Default>(&self, read: impl FnOnce(&FleetIndex) -> T) -> T {
        self.sources.index.borrow().as_ref().map(read).unwrap_or_default()
    }

    async fn publish_trust_bundle(
        &self,
        current: Option<&ConfigMap>,
        ca: &FleetCa,
        addresses: String,
    ) -> anyhow::Result<()> {
        let trust = ca.trust().iter().map(IssuedCertificate::pem).collect();
        let data = Some(BTreeMap::from([("ca.crt".to_owned(), trust), ("addresses".to_owned(), addresses)]));
        let params = PostParams::default();
        let result = match current {
            Some(current) if current.data == data => return Ok(()),
            Some(current) => {
                self.config_maps.replace(fleet_ca::NAME, &params, &ConfigMap { data, ..current.clone() }).await
            }
            None => {
                let metadata = ObjectMeta { name: Some(fleet_ca::NAME.into()), ..ObjectMeta::default() };
                self.config_maps.create(&params, &ConfigMap { metadata, data, ..ConfigMap::default() }).await
            }
        };
        result.map(drop).with_context(|| format!("cannot write the ConfigMap {}", fleet_ca::NAME))
    }

    async fn record_event(&self, type_: EventType, reason: &str, note: &str) {
        let secret = self.ctx.pod.object_ref("Secret", fleet_ca::NAME);
        self.ctx.record_event(&secret, type_, reason, note).await;
    }
}

fn agent_trust_statuses(index: &FleetIndex) -> Vec<AgentTrustStatus> {
    let enrolled = index.entries.values().filter(|entry| entry.enrolment().is_some());
    enrolled.map(|entry| AgentTrustStatus::from(&*entry.spoke)).collect()
}

#[derive(Debug, thiserror::Error)]
enum ExistingCaError {
    #[error(transparent)]
    Secret(#[from] TlsConfigError),
    #[error("it needs tls.crt and tls.key")]
    Incomplete,
    #[error(transparent)]
    Invalid(#[from] IssueError),
    #[error("its certificate is damaged, and Envoy would not load it; issue it again")]
    Damaged,
    #[error("it expired at {}", rfc3339(*.0))]
    Expired(SystemTime),
}

fn existing_ca(
    secrets: &ObjectMap<HubSecret>,
    name: &str,
    now: SystemTime,
) -> Result<CertificateAuthority, ExistingCaError> {
    let secret = tls_secret(secrets, name)?;
    let (certificate, key) = secret.certificate.as_ref().zip(secret.key.as_ref()).ok_or(ExistingCaError::Incomplete)?;
    let ca = CertificateAuthority::from_pem(certificate, key)?;
    if !Certificate::from_der(ca.certificate().der()).is_some_and(|it| it.is_well_formed()) {
        return Err(ExistingCaError::Damaged);
    }
    let expiry = ca.certificate().not_after;
    if now < expiry { Ok(ca) } else { Err(ExistingCaError::Expired(expiry)) }
}

/// The Event for a rotation step, if it has one.
fn rotation_event(
    before: &FleetCa,
    after: &FleetCa,
    input: &RotationInput,
) -> Option<(EventType, &'static str, String)> {
    let signer = after.signer_id();
    if let Some(incoming) =
        after.incoming().map(fleet_ca::id).filter(|id| before.incoming().map(fleet_ca::id).as_ref() != Some(id))
    {
        return Some((Normal, "RotationStarted", format!("agents are told to trust the CA {incoming}")));
    }
    if signer != before.signer_id() {
        return Some((Normal, "RotationSigning", format!("the CA {signer} signs from now on")));
    }
    let (rotation, pending) = (before.rotation.as_ref()?, before.pending_agents(input.agents, input.now));
    match &after.rotation {
        None => Some((Normal, "RotationFinished", format!("only the CA {signer} is trusted"))),
        Some(next) if rotation.ends_at.is_none() && next.ends_at.is_some() && !pending.is_empty() => {
            let consequence = if next.forced { "must join again" } else { "are renewed when they return" };
            let names = pending[..pending.len().min(MAX_CLUSTERS_PER_EVENT)].join(", ");
            let note = format!("{} clusters missed the stage's deadline, and {consequence}: {names}", pending.len());
            Some((Warning, "RotationStragglers", note))
        }
        Some(_) => None,
    }
}
