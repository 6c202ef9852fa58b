//! The leader's care of one Spoke: it calls the agent, and makes a status of the answer.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde_json::json;
use spokegate_api::{address::Address, cluster_uid::WrongCluster, format, spoke::READY};
use spokegate_control::messages::{AgentConfigUpdate, MAX_CONFIG_BYTES};
use spokegate_services::ServicePolicy;
use spokegate_storage::enrolment::Enrolment;
use spokegate_supervisor::{
    backoff::Backoff,
    channel::{changed, latest},
    clock::sleep_until,
};
use spokegate_tunnel::{Connectivity, Transport};
use spokegate_types::names::EnrolmentId;
use tokio::sync::watch;

use super::{
    control_client::Call,
    join_secret,
    schedule::{Schedule, is_settled},
    status::{Contact, Facts, Sighting},
    status_writer::Scribe,
};
use crate::{
    certificates::Office,
    context::{Desk, Sources},
    fleet::index::Member,
};

/// Agents return within this time of a hub's restart. Calling them offline before would cost two
/// writes for every Spoke.
const RETURN_TIME: Duration = Duration::from_secs(30);
/// A tunnel that moves, or a replica that restarts, may leave a gap this long.
const GAP_TIME: Duration = Duration::from_secs(2);
/// A Spoke that is ready stays so this long: the replica that answers may be one that is starting,
/// or its Envoy may be about to take a new certificate.
const UNREADY_TIME: Duration = Duration::from_secs(20);
/// One failure may be an agent's replica that stops while another serves.
const FAILURES_BORNE: u32 = 2;

struct Steward {
    desk: Arc<Desk>,
    sources: Sources,
    schedule: Schedule,
    /// The last good session, and the enrolment that it was with.
    sighting: Option<(EnrolmentId, Sighting)>,
    failures: u32,
    failure: Option<anyhow::Error>,
    join_failure: Option<String>,
    /// When the want of a tunnel starts to count.
    absent_from: Option<SystemTime>,
    /// Since when each session has found the agent unable to serve.
    unready_since: Option<SystemTime>,
    scribe: Scribe,
}

pub async fn run(
    desk: Arc<Desk>,
    sources: Sources,
    mut charge: watch::Receiver<Arc<Charge>>,
    mut connectivity: watch::Receiver<Option<Connectivity>>,
) {
    let scribe = Scribe::new(desk.clone(), &charge.borrow().member);
    let schedule = Schedule::new(sources.fleet_size());
    let mut steward = Steward {
        desk,
        sources,
        schedule,
        sighting: None,
        failures: 0,
        failure: None,
        join_failure: None,
        absent_from: Some(SystemTime::now() + RETURN_TIME),
        unready_since: None,
        scribe,
    };
    let mut backoff = Backoff::for_api_server();
    loop {
        let (charge_now, connectivity_now) = (latest(&mut charge), *connectivity.borrow_and_update());
        let office = latest(&mut steward.sources.office);
        let addresses = latest(&mut steward.sources.addresses);
        let (mut wake, start) = (None, SystemTime::now());
        if let Some(office) = office {
            // Boxed, so that a task at rest does not hold the memory of a session.
            match Box::pin(steward.tend(&charge_now, connectivity_now, &office, addresses)).await {
                Ok(()) => backoff.reset(),
                Err(error) => {
                    steward.desk.failed(&error);
                    wake = Some(backoff.next_deadline());
                }
            }
            let moments = steward.moments(&charge_now.member).filter(|moment| *moment > start);
            wake = moments.chain(steward.schedule.next_call).chain(wake).min();
        }
        tokio::select! {
            () = changed(&mut charge) => {}
            () = changed(&mut connectivity) => {}
            () = changed(&mut steward.sources.office) => {}
            () = changed(&mut steward.sources.addresses) => {}
            () = sleep_until(wake) => {}
        }
    }
}

impl Steward {
    /// When the clock alone may change the status.
    fn moments(&self, member: &Member) -> impl Iterator<Item = SystemTime> {
        let expiry = self.scribe.status.certificate_expiry.as_ref().map(|expiry| expiry.0.into());
        let pending_join = member.pending_join().map(|pending_join| pending_join.certificate.not_after);
        [expiry, pending_join, self.absent_from, Some(self.scribe.echo_ends)].into_iter().flatten()
    }

    async fn tend(
        &mut self,
        charge: &Charge,
        connectivity: Option<Connectivity>,
        office: &Arc<Office>,
        addresses: Vec<Address>,
    ) -> anyhow::Result<()> {
        let member = &*charge.member;
        let config = |service_policy| {
            AgentConfigUpdate::new(
                &office.ca,
                addresses.clone(),
                member.is_tunnelled(),
                member.key.is_some(),
                service_policy,
            )
        };
        let (mut update, mut oversize) = (config(json!(charge.service_policy)), None);
        // Renewals must go on, so the agent is told to expose nothing. A certificate needs room too.
        if format::write(&update).len() > MAX_CONFIG_BYTES - 8 * 1024 {
            update = config(json!(spokegate_services::ServicePolicy::default()));
            oversize =
                Some(format!("nothing is exposed, as the list for this cluster exceeds {MAX_CONFIG_BYTES} bytes"));
        }
        let occasion = (update.digest.clone(), office.ca.signer_id(), member.tunnel_route());
        let may_wait =
            member.pending_join().is_none() && is_settled(&self.scribe.status, &office.ca, SystemTime::now());
        self.schedule.note(occasion, connectivity, may_wait);
        if self.schedule.take_call() {
            self.call(member, connectivity.as_ref(), office, &update).await;
            if let Some((_, sighting)) = &mut self.sighting {
                sighting.problems.extend(oversize.filter(|problem| !sighting.problems.contains(problem)));
            }
        }

        let oldest = connectivity.and_then(|connectivity| connectivity.oldest_release);
        if let Some((_, sighting)) = &mut self.sighting {
            sighting.agent = std::mem::take(&mut sighting.agent).limited_to_release(oldest);
        }
        let id = member.enrolment().map(|enrolment| &enrolment.id);
        let sighting = self.sighting.as_ref().filter(|(with, _)| Some(with) == id).map(|(_, seen)| seen.clone());
        let invited = join_secret::keep(&self.desk, member, &office.ca, &addresses, sighting.is_some()).await;
        let obstacle = match &invited {
            _ if member.pending_join().is_some() || !member.wants_join_bundle() => None,
            Err(error) => Some(format!("{error:#}")),
            Ok(()) if addresses.is_empty() && member.is_tunnelled() => {
                Some("the tunnel Service has no address; set proxyServer.entrypointAddress".to_owned())
            }
            Ok(()) => None,
        };
        let contact = self.contact(member, connectivity.as_ref(), sighting.as_ref());
        let facts = Facts {
            member,
            ca: &office.ca,
            identifiers: &charge.identifiers,
            identifier_problems: &charge.identifier_problems,
            sighting: sighting.as_ref(),
            contact,
            join_failure: obstacle.as_deref().or(self.join_failure.as_deref()),
            now: SystemTime::now(),
        };
        let status = facts.status(&self.scribe.status);
        // With no agent connected, the last session may be older than what is stored.
        let reported = sighting.filter(|_| connectivity.is_some() || !member.is_tunnelled()).map(|it| it.agent);
        let agent = reported.or_else(|| Some(member.enrolment()?.agent.clone().limited_to_release(oldest)));
        invited.and(self.scribe.bind(member, agent).await).and(self.scribe.report(member, status).await)
    }

    async fn call(
        &mut self,
        member: &Member,
        connectivity: Option<&Connectivity>,
        office: &Arc<Office>,
        config: &AgentConfigUpdate,
    ) {
        let is_open = |has: fn(&Connectivity) -> bool| {
            !member.spoke.spec.suspended
                && member.transport != Transport::Unusable
                && (!member.is_tunnelled() || connectivity.is_some_and(has))
        };
        let has_worked = |enrolment: &Enrolment| self.sighting.as_ref().is_some_and(|(id, _)| *id == enrolment.id);
        let is_joinable = match (&member.key, member.enrolment()) {
            // An agent that the Spoke knows by its key may always join again, if it has to.
            (Some(_), Some(_)) if member.is_tunnelled() => !connectivity.is_some_and(|connectivity| connectivity.data),
            (Some(_), Some(_)) => self.failures > 0,
            (Some(_), None) => true,
            (None, held) => member.pending_join().is_some_and(|pending_join| {
                !pending_join.has_expired(SystemTime::now())
                    && !held.is_some_and(|it| it.id == pending_join.id && has_worked(it))
            }),
        };
        let (joins, visits) =
            (is_joinable && is_open(|it| it.join), member.enrolment().filter(|_| is_open(|it| it.control)));
        if !joins && visits.is_none() {
            (self.failures, self.failure) = (0, None);
            return;
        }

        let (desk, roster) = (self.desk.clone(), self.sources.roster.clone());
        let _turn = if self.failures == 0 { &desk.sessions } else { &desk.doubtful_sessions }.acquire().await;
        let call = Call { desk: &desk, office, roster: &roster, member, config };
        let mut outcome = if joins { Some(call.join().await) } else { None };
        self.join_failure = outcome.as_ref().and_then(|it| it.as_ref().err()).map(|why| format!("{why:#}"));
        if let Some(enrolment) = visits.filter(|_| !matches!(outcome, Some(Ok(_)))) {
            outcome = Some(call.visit(enrolment).await.map(|sighting| (enrolment.id.clone(), sighting)));
        }
        match outcome {
            Some(Ok((id, sighting))) => {
                let is_watched = member.is_tunnelled() && self.join_failure.is_none();
                let unready_since = self.unready_since.unwrap_or_else(SystemTime::now);
                self.unready_since = sighting.unready.is_some().then_some(unready_since);
                self.schedule.answered(&sighting, is_watched, self.sources.fleet_size());
                (self.sighting, self.failures, self.failure) = (Some((id, sighting)), 0, None);
            }
            Some(Err(why)) => {
                tracing::debug!(cluster = %member.name, "control failed: {why:#}");
                (self.failures, self.failure) = (self.failures.saturating_add(1), Some(why));
                self.schedule.failed();
            }
            None => {}
        }
    }

    fn contact(
        &mut self,
        member: &Member,
        connectivity: Option<&Connectivity>,
        sighting: Option<&Sighting>,
    ) -> Contact {
        let failure = self.failure.as_ref().filter(|_| self.failures > FAILURES_BORNE);
        if let Some(wrong) = failure.and_then(|failure| failure.downcast_ref::<WrongCluster>()) {
            return Contact::WrongCluster(wrong.clone());
        }
        if member.transport == Transport::Unusable {
            return Contact::Absent(member.unavailable().unwrap_or_default());
        }
        let failure = failure.map(|why| format!("{why:#}"));
        let is_passing = self.scribe.status.is_condition_true(READY)
            && self.unready_since.is_some_and(|it| SystemTime::now() < it + UNREADY_TIME);
        let answering = match sighting.map(|sighting| sighting.unready.clone()) {
            None => Contact::Unknown,
            Some(Some(why)) if !is_passing => Contact::Unready(why),
            Some(_) => Contact::Present,
        };
        if !member.is_tunnelled() {
            return failure.map_or(answering, Contact::Absent);
        }
        if connectivity.is_some_and(|connectivity| connectivity.data) {
            self.absent_from = None;
            return failure.map_or(answering, Contact::Faulty);
        }
        let now = SystemTime::now();
        if now < *self.absent_from.get_or_insert(now + GAP_TIME) {
            return Contact::Unknown;
        }
        Contact::Absent(failure.unwrap_or_else(|| "the agent has no tunnel to the hub; its readiness says why".into()))
    }
}

/// The part of the roster that concerns one Spoke.
#[derive(PartialEq)]
pub struct Charge {
    pub member: Arc<Member>,
    pub identifiers: String,
    pub identifier_problems: Vec<String>,
    pub service_policy: ServicePolicy,
}
