//! Keeps the fleet CA's Secret: makes it once, steps its rotations, and publishes its public part.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
    runtime::events::EventType::{self, Normal, Warning},
};
use spokegate_api::timestamp::rfc3339;
use spokegate_k8s::reflector::{ObjectMap, Reflector, SyncState, WatchSpec};
use spokegate_pki::issue::{CertificateAuthority, IssuedCertificate};
use spokegate_storage::{
    fleet_ca::{self, AgentTrustStatus, FleetCa, RotationInput, RotationRequest},
    hub_secret::{HubSecret, HubSecretContent, fleet_ca_secret},
};
use spokegate_supervisor::{
    backoff::Backoff,
    channel::{changed, latest},
    clock::sleep_until,
};

use crate::{
    certificates::{CA_ADVICE, stored_ca},
    context::{Desk, Sources},
    fleet::index::Roster,
    konnectivity::tls_secret,
};

/// An Event has room for about this many names.
const NAMED_STRAGGLERS: usize = 12;

struct Keeper {
    desk: Arc<Desk>,
    sources: Sources,
    config_maps: Api<ConfigMap>,
    published: Reflector<ConfigMap>,
    /// The warning last given, which is not given again.
    warned: Option<String>,
}

pub async fn run(desk: Arc<Desk>, sources: Sources) {
    let config_maps = desk.pod.api();
    let published = WatchSpec::named(config_maps.clone(), fleet_ca::NAME).reflect();
    let (mut keeper, mut backoff) =
        (Keeper { desk, sources, config_maps, published, warned: None }, Backoff::for_api_server());
    loop {
        let wake = match keeper.keep().await {
            Ok(wake) => {
                backoff.reset();
                wake
            }
            Err(error) => {
                keeper.desk.failed(&error);
                Some(backoff.next_deadline())
            }
        };
        tokio::select! {
            () = changed(&mut keeper.sources.secrets) => {}
            () = changed(&mut keeper.sources.roster) => {}
            () = changed(&mut keeper.sources.addresses) => {}
            () = changed(&mut keeper.published) => {}
            () = sleep_until(wake) => {}
        }
    }
}

impl Keeper {
    /// Returns when to look again, if nothing changes before.
    async fn keep(&mut self) -> anyhow::Result<Option<SystemTime>> {
        let (desk, now) = (self.desk.clone(), SystemTime::now());
        let settings = &desk.settings.certificates;
        let roster = latest(&mut self.sources.roster);
        let addresses = self.sources.addresses.borrow_and_update().iter().map(|it| format!("{it}\n")).collect();
        let published = self.published.borrow_and_update().single();
        let read = self.sources.secrets.borrow_and_update().synced().map(|secrets| {
            let own = settings.existing_ca_secret.as_ref().map(|name| own_ca(secrets, name, now));
            (secrets.get(fleet_ca::NAME).cloned(), stored_ca(secrets), own)
        });
        let (Some(roster), Some((record, stored, own))) = (roster, read) else { return Ok(None) };
        let request = match record.as_ref().map(|record| &record.content) {
            Some(HubSecretContent::FleetCa { request, .. }) => *request,
            _ => None,
        };
        let is_rotating = stored.as_ref().is_ok_and(|ca| ca.rotation.is_some());
        let agents = if is_rotating { standings(&roster) } else { Vec::new() };
        let usable = own.as_ref().map(|own| own.as_ref().ok());
        let input = RotationInput { now, request, existing_ca: usable, agents: &agents, settings };
        let mut warning = own.as_ref().and_then(|own| own.as_ref().err()).cloned();

        let wake = match stored {
            Ok(ca) => {
                let next = ca.next_state(&input).context("cannot rotate the fleet CA")?;
                if next != *ca || request.is_some() {
                    desk.write(fleet_ca_secret(record.as_deref(), &next)).await?;
                    if let Some((type_, reason, note)) = news(&ca, &next, &input) {
                        self.announce(type_, reason, &note).await;
                    }
                } else if let SyncState::Synced(published) = published {
                    self.publish(published.as_deref(), &ca, addresses).await?;
                }
                // A moment that has passed with no step to take must not spin the loop.
                next.next_transition_at(own.is_some()).filter(|due| *due > now)
            }
            Err(why) => {
                // The user's own CA is the same as before, so making its state again replaces nothing.
                let is_harmless = record.is_none() && (!roster.has_history || own.is_some());
                if !is_harmless && request != Some(RotationRequest::Forced) {
                    warning = Some(format!("{why}, and is not replaced; {CA_ADVICE}"));
                } else if let Some(ca) = FleetCa::create(&input)? {
                    desk.write(fleet_ca_secret(record.as_deref(), &ca)).await?;
                    let type_ = if roster.members.is_empty() { Normal } else { Warning };
                    self.announce(type_, "FleetCACreated", &format!("{why}; the fleet CA is now {}", ca.signer_id()))
                        .await;
                }
                None
            }
        };
        if let Some(note) = warning.as_ref().filter(|_| warning != self.warned) {
            self.announce(Warning, "FleetCAUnusable", note).await;
        }
        self.warned = warning;
        Ok(wake)
    }

    async fn publish(&self, held: Option<&ConfigMap>, ca: &FleetCa, addresses: String) -> anyhow::Result<()> {
        let trust = ca.trust().iter().map(IssuedCertificate::pem).collect();
        let data = Some(BTreeMap::from([("ca.crt".to_owned(), trust), ("addresses".to_owned(), addresses)]));
        let params = PostParams::default();
        let written = match held {
            Some(held) if held.data == data => return Ok(()),
            Some(held) => self.config_maps.replace(fleet_ca::NAME, &params, &ConfigMap { data, ..held.clone() }).await,
            None => {
                let metadata = ObjectMeta { name: Some(fleet_ca::NAME.into()), ..ObjectMeta::default() };
                self.config_maps.create(&params, &ConfigMap { metadata, data, ..ConfigMap::default() }).await
            }
        };
        written.map(drop).with_context(|| format!("cannot write the ConfigMap {}", fleet_ca::NAME))
    }

    async fn announce(&self, type_: EventType, reason: &str, note: &str) {
        let secret = self.desk.pod.object_ref("Secret", fleet_ca::NAME);
        self.desk.announce(&secret, type_, reason, note).await;
    }
}

fn standings(roster: &Roster) -> Vec<AgentTrustStatus> {
    roster
        .members
        .values()
        .filter(|member| member.enrolment().is_some())
        .map(|it| AgentTrustStatus::from(&*it.spoke))
        .collect()
}

fn own_ca(secrets: &ObjectMap<HubSecret>, name: &str, now: SystemTime) -> Result<CertificateAuthority, String> {
    let read = || {
        let secret = tls_secret(secrets, name)?;
        let (certificate, key) =
            secret.certificate.as_ref().zip(secret.key.as_ref()).ok_or("it needs tls.crt and tls.key")?;
        let own = CertificateAuthority::from_pem(certificate, key).map_err(|why| why.to_string())?;
        let end = own.certificate().not_after;
        if now < end { Ok(own) } else { Err(format!("it expired at {}", rfc3339(end))) }
    };
    read().map_err(|why| format!("cannot use the CA in certificates.existingCASecret ({name}): {why}"))
}

/// What an operator should hear of a step.
fn news(before: &FleetCa, after: &FleetCa, input: &RotationInput) -> Option<(EventType, &'static str, String)> {
    let signer = after.signer_id();
    if let Some(incoming) =
        after.incoming().map(fleet_ca::id).filter(|id| before.incoming().map(fleet_ca::id).as_ref() != Some(id))
    {
        return Some((Normal, "RotationStarted", format!("agents are told to trust the CA {incoming}")));
    }
    if signer != before.signer_id() {
        return Some((Normal, "RotationSigning", format!("the CA {signer} signs from now on")));
    }
    let (rotation, late) = (before.rotation.as_ref()?, before.pending_agents(input.agents, input.now));
    match &after.rotation {
        None => Some((Normal, "RotationFinished", format!("only the CA {signer} is trusted"))),
        Some(next) if rotation.ends_at.is_none() && next.ends_at.is_some() && !late.is_empty() => {
            let fate = if next.forced { "must join again" } else { "are renewed when they return" };
            let names = late[..late.len().min(NAMED_STRAGGLERS)].join(", ");
            let note = format!("{} clusters missed the stage's deadline, and {fate}: {names}", late.len());
            Some((Warning, "RotationStragglers", note))
        }
        Some(_) => None,
    }
}
