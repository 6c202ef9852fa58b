//! The leader's care of one Spoke: when to call its agent, and what to write afterwards.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::EventType,
};
use serde_json::json;
use spokegate_policy::names::EnrolmentId;
use spokegate_tunnel::{Address, Presence, Route};
use tokio::sync::watch;

use super::{
    Desk, Sources,
    control::Call,
    invitation,
    status::{self, Contact, Facts, Sighting},
    stewards::Charge,
};
use crate::{
    clock::{Allowance, Pauses, reach},
    format,
    hub::{
        leaves::Office,
        records::{Enrolment, enrolment_secret},
        roster::Member,
    },
    mirror::changed,
    protocol::{MAX_ORDERS_BYTES, Orders},
    spoke::{JOINED_ANNOTATION, SpokeStatus},
};

const SECOND: Duration = Duration::from_secs(1);
/// An agent resolves its Services after it has answered, so visits follow at growing intervals, up
/// to this. With their jitter, 5,000 quiet clusters then cost about six sessions a second.
const LONGEST_CALM: Duration = Duration::from_secs(600);
/// Without a tunnel, only a call shows whether the agent is there.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// Agents return within this time of a hub's restart. Calling them offline before would cost two
/// writes for every Spoke.
const RETURN_TIME: Duration = Duration::from_secs(30);
/// A tunnel that moves, or a replica that restarts, may leave a gap this long.
const GAP_TIME: Duration = Duration::from_secs(2);
/// One failure may be an agent's replica that stops while another serves.
const FAILURES_BORNE: u32 = 2;
/// A join or a rolling restart changes an agent's tunnels about this often. One that redials in a loop
/// gets a session, and so a write, in each interval only.
const ARRIVAL_BURST: u32 = 16;
const ARRIVAL_INTERVAL: Duration = Duration::from_secs(5);
/// How long the watch may take to show our own write.
const ECHO_TIME: Duration = Duration::from_secs(2);

/// A change of any of these calls for a session: the orders' digest, the signer and the route.
type Occasion = (String, String, Route);

struct Steward {
    desk: Arc<Desk>,
    sources: Sources,
    occasion: Option<Occasion>,
    presence: Option<Presence>,
    /// A change of tunnels calls for a session too, but the agent decides how often that happens.
    arrivals: Allowance,
    next_call: Option<SystemTime>,
    calm: Pauses,
    retries: Pauses,
    /// The last good session, and the enrolment that it was with.
    sighting: Option<(EnrolmentId, Sighting)>,
    failures: u32,
    failure: Option<String>,
    join_failure: Option<String>,
    /// When the want of a tunnel starts to count.
    absent_from: Option<SystemTime>,
    status: SpokeStatus,
    echo_ends: SystemTime,
}

pub async fn run(
    desk: Arc<Desk>,
    sources: Sources,
    mut charge: watch::Receiver<Arc<Charge>>,
    mut presence: watch::Receiver<Option<Presence>>,
) {
    let mut steward = Steward {
        desk,
        sources,
        occasion: None,
        presence: None,
        arrivals: Allowance::new(ARRIVAL_BURST, ARRIVAL_INTERVAL),
        next_call: None,
        calm: Pauses::new(2 * SECOND, LONGEST_CALM).by(8.0),
        retries: Pauses::new(SECOND / 4, PROBE_INTERVAL / 2),
        sighting: None,
        failures: 0,
        failure: None,
        join_failure: None,
        absent_from: Some(SystemTime::now() + RETURN_TIME),
        status: charge.borrow().member.spoke.status.clone().unwrap_or_default(),
        echo_ends: SystemTime::UNIX_EPOCH,
    };
    let mut pauses = Pauses::for_api();
    loop {
        let (charge_now, presence_now) = (charge.borrow_and_update().clone(), *presence.borrow_and_update());
        let office = steward.sources.office.borrow_and_update().clone();
        let addresses = steward.sources.addresses.borrow_and_update().clone();
        let (mut wake, start) = (None, SystemTime::now());
        if let Some(office) = office {
            // Boxed, so that a task at rest does not hold the memory of a session.
            match Box::pin(steward.tend(&charge_now, presence_now, &office, addresses)).await {
                Ok(()) => pauses.reset(),
                Err(error) => {
                    steward.desk.failed(&error);
                    wake = Some(pauses.next_end());
                }
            }
            let moments = steward.moments(&charge_now.member).filter(|moment| *moment > start);
            wake = moments.chain(steward.next_call).chain(wake).min();
        }
        tokio::select! {
            () = changed(&mut charge) => {}
            () = changed(&mut presence) => {}
            () = changed(&mut steward.sources.office) => {}
            () = changed(&mut steward.sources.addresses) => {}
            () = reach(wake) => {}
        }
    }
}

impl Steward {
    /// When the clock alone may change the status.
    fn moments(&self, member: &Member) -> impl Iterator<Item = SystemTime> {
        let expiry = self.status.certificate_expiry.as_ref().map(|expiry| expiry.0.into());
        let invitation = member.invitation().map(|invitation| invitation.certificate.not_after);
        [expiry, invitation, self.absent_from, Some(self.echo_ends)].into_iter().flatten()
    }

    async fn tend(
        &mut self,
        charge: &Charge,
        presence: Option<Presence>,
        office: &Arc<Office>,
        addresses: Vec<Address>,
    ) -> anyhow::Result<()> {
        let member = &*charge.member;
        let orders = |directive| Orders::new(office.ca.trust(), addresses.clone(), member.is_tunnelled(), directive);
        let (mut orders_now, mut oversize) = (orders(json!(charge.directive)), None);
        // Renewals must go on, so the agent is told to expose nothing. A certificate needs room too.
        if format::write(&orders_now).len() > MAX_ORDERS_BYTES - 8 * 1024 {
            orders_now = orders(json!(spokegate_services::Directive::default()));
            oversize =
                Some(format!("nothing is exposed, as the list for this cluster exceeds {MAX_ORDERS_BYTES} bytes"));
        }
        let occasion = Some((orders_now.digest.clone(), office.ca.signer_id(), member.tunnel_route()));
        let due = if self.occasion != occasion {
            Some(SystemTime::UNIX_EPOCH)
        } else {
            (self.presence != presence).then(|| self.arrivals.turn(SystemTime::now()))
        };
        (self.occasion, self.presence) = (occasion, presence);
        if let Some(due) = due {
            self.next_call = Some(self.next_call.map_or(due, |planned| planned.min(due)));
            self.calm.reset();
        }
        if self.next_call.is_some_and(|at| at <= SystemTime::now()) {
            self.call(member, presence.as_ref(), office, &orders_now).await;
            if let Some((_, sighting)) = &mut self.sighting {
                sighting.problems.extend(oversize.filter(|problem| !sighting.problems.contains(problem)));
            }
        }

        let id = member.enrolment().map(|enrolment| &enrolment.id);
        let sighting = self.sighting.as_ref().filter(|(with, _)| Some(with) == id).map(|(_, seen)| seen.clone());
        let invited = invitation::keep(&self.desk, member, &office.ca, &addresses, sighting.is_some()).await;
        let obstacle = match &invited {
            _ if member.invitation().is_some() || !member.wants_invitation() => None,
            Err(error) => Some(format!("{error:#}")),
            Ok(()) if addresses.is_empty() && member.is_tunnelled() => {
                Some("the tunnel Service has no address; set proxyServer.entrypointAddress".to_owned())
            }
            Ok(()) => None,
        };
        let contact = self.contact(member, presence.as_ref(), sighting.is_some());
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
        let status = facts.status(&self.status);
        invited.and(self.bind(member).await).and(self.report(member, status).await)
    }

    async fn call(&mut self, member: &Member, presence: Option<&Presence>, office: &Arc<Office>, orders: &Orders) {
        let is_open = |has: fn(&Presence) -> bool| {
            !member.spoke.spec.suspended && (!member.is_tunnelled() || presence.is_some_and(has))
        };
        let has_worked = |enrolment: &Enrolment| self.sighting.as_ref().is_some_and(|(id, _)| *id == enrolment.id);
        let is_joinable = match (&member.key, member.enrolment()) {
            // An agent that the Spoke knows by its key may always join again, if it has to.
            (Some(_), Some(_)) if member.is_tunnelled() => !presence.is_some_and(|presence| presence.data),
            (Some(_), Some(_)) => self.failures > 0,
            (Some(_), None) => true,
            (None, held) => member.invitation().is_some_and(|invitation| {
                !invitation.has_expired(SystemTime::now())
                    && !held.is_some_and(|it| it.id == invitation.id && has_worked(it))
            }),
        };
        let (joins, visits) =
            (is_joinable && is_open(|it| it.join), member.enrolment().filter(|_| is_open(|it| it.control)));
        self.next_call = None;
        if !joins && visits.is_none() {
            (self.failures, self.failure) = (0, None);
            return;
        }

        let (desk, roster) = (self.desk.clone(), self.sources.roster.clone());
        let _turn = if self.failures == 0 { &desk.sessions } else { &desk.doubtful_sessions }.acquire().await;
        let call = Call { desk: &desk, office, roster: &roster, member, orders };
        let mut outcome = if joins { Some(call.join().await) } else { None };
        self.join_failure = outcome.as_ref().and_then(|it| it.as_ref().err()).map(|why| format!("{why:#}"));
        if let Some(enrolment) = visits.filter(|_| !matches!(outcome, Some(Ok(_)))) {
            outcome = Some(call.visit(enrolment).await.map(|sighting| (enrolment.id.clone(), sighting)));
        }
        match outcome {
            Some(Ok((id, sighting))) => {
                let is_watched = member.is_tunnelled() && self.join_failure.is_none();
                let calm = if is_watched { self.calm.next_end() } else { SystemTime::now() + PROBE_INTERVAL };
                self.next_call = Some(calm.min(sighting.renew_at.max(SystemTime::now() + SECOND / 2)));
                (self.sighting, self.failures, self.failure) = (Some((id, sighting)), 0, None);
                self.retries.reset();
            }
            Some(Err(why)) => {
                tracing::debug!(cluster = %member.name, "control failed: {why:#}");
                (self.failures, self.failure) = (self.failures.saturating_add(1), Some(format!("{why:#}")));
                self.next_call = Some(self.retries.next_end());
            }
            None => {}
        }
    }

    fn contact(&mut self, member: &Member, presence: Option<&Presence>, is_sighted: bool) -> Contact {
        let failure = self.failure.clone().filter(|_| self.failures > FAILURES_BORNE);
        let answering = if is_sighted { Contact::Present } else { Contact::Unknown };
        if !member.is_tunnelled() {
            return failure.map_or(answering, Contact::Absent);
        }
        if presence.is_some_and(|presence| presence.data) {
            self.absent_from = None;
            return failure.map_or(answering, Contact::Faulty);
        }
        let now = SystemTime::now();
        if now < *self.absent_from.get_or_insert(now + GAP_TIME) {
            return Contact::Unknown;
        }
        Contact::Absent(failure.unwrap_or_else(|| "the agent has no tunnel to the hub; its readiness says why".into()))
    }

    /// Ties the enrolment to today's UIDs, and marks the Spoke as one that has joined.
    async fn bind(&self, member: &Member) -> anyhow::Result<()> {
        let (Some(record), Some(held)) = (&member.enrolment_record, member.enrolment()) else { return Ok(()) };
        let spoke_uid = member.spoke.uid().unwrap_or_default();
        let bound = Enrolment { spoke_uid, secret_uid: record.metadata.uid.clone(), ..held.clone() };
        if bound != *held {
            self.desk.write(enrolment_secret(Some(record), &member.name, &bound)).await?;
        }
        if !member.spoke.annotations().contains_key(JOINED_ANNOTATION) {
            let mark =
                Patch::Merge(json!({"metadata": {"uid": bound.spoke_uid, "annotations": {JOINED_ANNOTATION: "true"}}}));
            let marked =
                self.desk.call(self.desk.spokes.patch(member.name.as_str(), &PatchParams::default(), &mark)).await;
            marked.with_context(|| format!("cannot annotate the Spoke {}", member.name))?;
        }
        Ok(())
    }

    async fn report(&mut self, member: &Member, status: SpokeStatus) -> anyhow::Result<()> {
        let is_stored = member.spoke.status.as_ref() == Some(&status) || SystemTime::now() < self.echo_ends;
        if status == self.status && is_stored {
            return Ok(());
        }
        let patch = Patch::Merge(json!({"metadata": {"uid": member.spoke.uid()}, "status": status}));
        let written =
            self.desk.call(self.desk.spokes.patch_status(member.name.as_str(), &PatchParams::default(), &patch)).await;
        written.with_context(|| format!("cannot write the status of the Spoke {}", member.name))?;
        self.echo_ends = SystemTime::now() + ECHO_TIME;
        let before = std::mem::replace(&mut self.status, status);
        for condition in status::news(&before, &self.status).collect::<Vec<_>>() {
            let type_ = if condition.status == "True" { EventType::Normal } else { EventType::Warning };
            self.desk.announce(&member.spoke.object_ref(&()), type_, &condition.reason, &condition.message).await;
        }
        Ok(())
    }
}
