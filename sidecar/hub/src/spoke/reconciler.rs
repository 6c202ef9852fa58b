//! [`SpokeReconciler`] reconciles one Spoke on the leader: it syncs the agent over the control channel, maintains the
//! join Secret, and writes the Spoke's status.

use std::{sync::Arc, time::SystemTime};

use serde_json::{Value, json};
use spokegate_api::{Address, spoke::READY};
use spokegate_control::{
    messages::AgentConfigUpdate,
    roles::{MAX_ROLES, Roles},
};
use spokegate_storage::{enrolment::Enrolment, role_report::RoleReport};
use spokegate_supervisor::{Backoff, changed, idle, latest, sleep_until};
use spokegate_tunnel::{Connectivity, Transport};
use spokegate_types::{config::Capability, names::EnrolmentId};
use tokio::sync::watch;

use super::{
    agent_config::AgentConfig,
    agent_health::AgentHealth,
    control_client::ControlClient,
    join_secret,
    role_index::SelectedRoles,
    schedule::{Schedule, is_up_to_date},
    status::{ObservedAgent, ObservedRoles, StatusInput},
    status_writer::StatusWriter,
};
use crate::{
    certificates::SigningContext,
    context::{Context, Sources},
    fleet::entry::SpokeEntry,
};

struct SpokeReconciler {
    ctx: Arc<Context>,
    sources: Sources,
    roles: watch::Receiver<SelectedRoles>,
    schedule: Schedule,
    /// The result of the last successful control session, and the enrolment that it belongs to.
    observed: Option<(EnrolmentId, ObservedAgent)>,
    health: AgentHealth,
    join_failure: Option<String>,
    writer: StatusWriter,
}

pub async fn run(
    ctx: Arc<Context>,
    sources: Sources,
    mut input: watch::Receiver<Arc<ReconcileInput>>,
    mut connectivity: watch::Receiver<Option<Connectivity>>,
    roles: watch::Receiver<SelectedRoles>,
) {
    let mut reconciler = SpokeReconciler {
        writer: StatusWriter::new(ctx.clone(), &input.borrow().entry),
        schedule: Schedule::new(sources.fleet_size()),
        ctx,
        sources,
        roles,
        observed: None,
        health: AgentHealth::new(SystemTime::now()),
        join_failure: None,
    };
    let mut backoff = Backoff::for_api_server();
    loop {
        let (current_input, current_connectivity) = (latest(&mut input), *connectivity.borrow_and_update());
        let signing = latest(&mut reconciler.sources.signing);
        let addresses = latest(&mut reconciler.sources.addresses);
        let (mut requeue_at, start) = (None, SystemTime::now());
        if let Some(signing) = signing {
            // Boxed, so that an idle task does not hold the memory of a session.
            match Box::pin(reconciler.reconcile(&current_input, current_connectivity, &signing, addresses)).await {
                Ok(()) => backoff.reset(),
                Err(error) => {
                    reconciler.ctx.record_error(&error);
                    requeue_at = Some(backoff.next_deadline());
                }
            }
            let deadlines = reconciler.deadlines(&current_input.entry).filter(|deadline| *deadline > start);
            requeue_at = deadlines.chain(reconciler.schedule.next_session).chain(requeue_at).min();
        }
        tokio::select! {
            () = changed(&mut input) => {}
            () = changed(&mut connectivity) => {}
            () = changed(&mut reconciler.roles) => {}
            () = changed(&mut reconciler.sources.signing) => {}
            () = changed(&mut reconciler.sources.addresses) => {}
            () = sleep_until(requeue_at) => {}
        }
    }
}

impl SpokeReconciler {
    /// The times at which the status may change without any watch event.
    fn deadlines(&self, entry: &SpokeEntry) -> impl Iterator<Item = SystemTime> {
        let expiry = self.writer.status.certificate_expiry.as_ref().map(|expiry| expiry.0.into());
        let pending_join = entry.pending_join().map(|pending_join| pending_join.certificate.not_after);
        [expiry, pending_join, self.health.offline_from(), Some(self.writer.cache_synced_by)].into_iter().flatten()
    }

    async fn reconcile(
        &mut self,
        input: &ReconcileInput,
        connectivity: Option<Connectivity>,
        signing: &Arc<SigningContext>,
        addresses: Vec<Address>,
    ) -> anyhow::Result<()> {
        let entry = &*input.entry;
        let (is_tunnelled, has_key) = (entry.is_tunnelled(), entry.key.is_some());
        let config = |policy| AgentConfigUpdate::new(&signing.ca, addresses.clone(), is_tunnelled, has_key, policy);
        let summary = config(json!([input.services_digest, input.identifiers]));
        let (roles, selected) = {
            let selected = self.roles.borrow_and_update();
            (Roles::bounded(selected.iter().map(|(name, role)| (name, &**role))), selected.len())
        };
        let awaits_roles = entry.has_capability(Capability::AccessGroups)
            && !entry.role_report().is_some_and(|report| roles.are_reported_in(report));
        let desired = (summary.digest + &roles.digest(), signing.ca.signer_id(), entry.tunnel_route());
        let may_defer = entry.pending_join().is_none()
            && !awaits_roles
            && is_up_to_date(&self.writer.status, &signing.ca, SystemTime::now());
        self.schedule.observe(desired, connectivity, may_defer);
        if self.schedule.take_due() {
            self.sync_agent(entry, connectivity.as_ref(), signing, &roles, config).await;
        }

        let oldest_release = connectivity.and_then(|connectivity| connectivity.oldest_release);
        if let Some((_, observed)) = &mut self.observed {
            observed.agent = std::mem::take(&mut observed.agent).limited_to_release(oldest_release);
        }
        let id = entry.enrolment().map(|enrolment| &enrolment.id);
        let observed = self.observed.clone().filter(|(observed_id, _)| Some(observed_id) == id).map(|(_, agent)| agent);
        let join_secret_result =
            join_secret::reconcile(&self.ctx, entry, &signing.ca, &addresses, observed.is_some()).await;
        let join_secret_problem = match &join_secret_result {
            _ if entry.pending_join().is_some() || !entry.wants_join_bundle() => None,
            Err(error) => Some(format!("{error:#}")),
            Ok(()) if addresses.is_empty() && is_tunnelled => {
                Some("the tunnel Service has no address; set proxyServer.entrypointAddress".to_owned())
            }
            Ok(()) => None,
        };
        let was_ready = self.writer.status.is_condition_true(READY);
        let reachability = self.health.reachability(entry, connectivity.as_ref(), observed.as_ref(), was_ready);
        let status_input = StatusInput {
            entry,
            ca: &signing.ca,
            identifiers: &input.identifiers,
            identifier_problems: &input.identifier_problems,
            observed: observed.as_ref(),
            reachability,
            join_failure: join_secret_problem.as_deref().or(self.join_failure.as_deref()),
            now: SystemTime::now(),
        };
        let status = status_input.status(&self.writer.status);
        // With no agent connected, the last observation may be older than the stored one.
        let reported = observed.filter(|_| connectivity.is_some() || !is_tunnelled).map(|it| it.agent);
        let agent = reported.or_else(|| Some(entry.enrolment()?.agent.clone().limited_to_release(oldest_release)));
        let role_report =
            self.role_report(entry, &roles).map(|it| RoleReport { is_truncated: roles.0.len() < selected, ..it });
        // A Secret that cannot be read may be a later release's, and is not overwritten.
        let bound = if entry.is_enrolment_damaged {
            Ok(())
        } else {
            self.writer.bind_enrolment(entry, agent, role_report).await
        };
        join_secret_result.and(bound).and(self.writer.write_status(entry, status).await)
    }

    /// The agent's last report or else the stored one, so that neither a new leader nor an outage takes access away.
    fn role_report(&mut self, entry: &SpokeEntry, roles: &Roles) -> Option<RoleReport> {
        let is_pending = self.observed.as_ref().is_some_and(|(_, observed)| observed.roles == ObservedRoles::Pending);
        let may_have_arrived = is_pending || self.health.has_last_session_failed();
        let mut stored = entry.role_report().cloned();
        let report = match &mut self.observed {
            Some((id, ObservedAgent { roles: ObservedRoles::Reported(report), .. }))
                if entry.enrolment().is_some_and(|enrolment| enrolment.id == *id) =>
            {
                report
            }
            _ => stored.as_mut()?,
        };
        report.retire(|policy, id| roles.contains(policy, id));
        let unreported = roles.0.keys().filter(|policy| may_have_arrived && !report.policies.contains_key(*policy));
        report.leftovers.extend(unreported.cloned());
        // The names would pile up for as long as the cluster is unreachable.
        (report.leftovers.len() <= 2 * MAX_ROLES).then(|| report.clone())
    }

    async fn sync_agent(
        &mut self,
        entry: &SpokeEntry,
        connectivity: Option<&Connectivity>,
        signing: &Arc<SigningContext>,
        roles: &Roles,
        config: impl Fn(Value) -> AgentConfigUpdate,
    ) {
        let can_reach = |has: fn(&Connectivity) -> bool| {
            !entry.spoke.spec.suspended
                && entry.transport != Transport::Unusable
                && (!entry.is_tunnelled() || connectivity.is_some_and(has))
        };
        let has_synced = |enrolment: &Enrolment| self.observed.as_ref().is_some_and(|(id, _)| *id == enrolment.id);
        let is_joinable = match (entry.rejoins_alone(), entry.enrolment()) {
            (true, Some(_)) if entry.is_tunnelled() => !connectivity.is_some_and(|connectivity| connectivity.data),
            (true, Some(_)) => self.health.has_last_session_failed(),
            (true, None) => true,
            (false, existing) => entry.pending_join().is_some_and(|pending_join| {
                !pending_join.has_expired(SystemTime::now())
                    && !existing.is_some_and(|it| it.id == pending_join.id && has_synced(it))
            }),
        };
        let (should_join, to_sync) =
            (is_joinable && can_reach(|it| it.join), entry.enrolment().filter(|_| can_reach(|it| it.control)));
        if !should_join && to_sync.is_none() {
            self.health.clear_failures();
            return;
        }

        let (ctx, index) = (self.ctx.clone(), self.sources.index.clone());
        let sessions = if self.health.has_last_session_failed() { &ctx.retry_sessions } else { &ctx.sessions };
        let _permit = idle(sessions.acquire()).await;
        let Some(config) = index.borrow().as_ref().map(|index| AgentConfig::new(index, entry, roles, config)) else {
            return;
        };
        let client = ControlClient { ctx: &ctx, signing, index: &index, entry, config: &config, roles };
        let mut outcome = if should_join { Some(client.join().await) } else { None };
        self.join_failure = outcome.as_ref().and_then(|it| it.as_ref().err()).map(|error| format!("{error:#}"));
        if let Some(enrolment) = to_sync.filter(|_| !matches!(outcome, Some(Ok(_)))) {
            outcome = Some(client.sync(enrolment).await.map(|observed| (enrolment.id.clone(), observed)));
        }
        match outcome {
            Some(Ok((id, observed))) => {
                let tunnel_shows_health = entry.is_tunnelled() && self.join_failure.is_none();
                self.health.on_success(&observed);
                self.schedule.on_success(&observed, tunnel_shows_health, self.sources.fleet_size());
                self.observed = Some((id, observed));
            }
            Some(Err(error)) => {
                tracing::debug!(cluster = %entry.name, "control session failed: {error:#}");
                self.health.on_failure(error);
                self.schedule.on_failure();
            }
            None => {}
        }
    }
}

/// The part of the fleet index that concerns one Spoke.
#[derive(PartialEq)]
pub struct ReconcileInput {
    pub entry: Arc<SpokeEntry>,
    pub identifiers: String,
    pub identifier_problems: Vec<String>,
    /// Changes with the Services that the Spoke exposes.
    pub services_digest: u64,
}
