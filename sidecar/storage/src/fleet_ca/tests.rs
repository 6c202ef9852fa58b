//! Rotation on a simulated clock, with real certificates, crashes and offline agents.

use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use spokegate_api::{
    fixtures::{DAY, agent, day, seeded},
    format,
    settings::Certificates,
};
use spokegate_pki::{
    issue::{CertificateAuthority, IssuedCertificate, LeafSpec, PrivateKey},
    mtls::TrustRoots,
};
use spokegate_types::names::Role;

use super::{AgentTrustStatus, FleetCa, RotationInput, RotationRequest, id};

const SECOND: Duration = Duration::from_secs(1);

struct Agent {
    key: PrivateKey,
    leaf: IssuedCertificate,
    trust: Vec<IssuedCertificate>,
    online: bool,
    missed: Missed,
}

/// What happened since an agent last synced.
#[derive(Default)]
struct Missed {
    /// A stage has ended without it.
    stage: bool,
    forced_stage: bool,
    rotations: usize,
}

struct Simulation {
    now: SystemTime,
    /// All that survives a crash.
    stored: Vec<u8>,
    request: Option<RotationRequest>,
    existing_ca: Option<CertificateAuthority>,
    settings: Certificates,
    agents: Vec<Agent>,
}

impl Simulation {
    fn new(agents: usize) -> Self {
        let (now, settings) = (day(0), Certificates::default());
        let input = RotationInput { now, request: None, existing_ca: None, agents: &[], settings: &settings };
        let ca = FleetCa::create(&input).unwrap().unwrap();
        let spec = LeafSpec::fleet(agent(1), settings.agent_lifetime);
        let join = |_| {
            let key = PrivateKey::generate().unwrap();
            let leaf = ca.signer.issue(&spec, &key.public(), now).unwrap();
            Agent { key, leaf, trust: ca.trust(), online: true, missed: Missed::default() }
        };
        let agents = (0..agents).map(join).collect();
        Self { now, stored: format::write(&ca), request: None, existing_ca: None, settings, agents }
    }

    fn ca(&self) -> FleetCa {
        FleetCa::read(&self.stored).unwrap()
    }

    fn trust_statuses(&self, ca: &FleetCa) -> Vec<AgentTrustStatus> {
        let status = |(index, agent): (usize, &Agent)| AgentTrustStatus {
            cluster: index.to_string(),
            issuer: Some(ca.issuer_of(&agent.leaf).unwrap_or("dropped".into())),
            trusted_cas: agent.trust.iter().map(id).collect(),
            expiry: Some(agent.leaf.not_after),
            suspended: false,
        };
        self.agents.iter().enumerate().map(status).collect()
    }

    /// One reconcile by the leader. If it `crashes`, its write is lost.
    fn reconcile(&mut self, crashes: bool) {
        let ca = self.ca();
        let (agents, existing_ca) = (self.trust_statuses(&ca), self.existing_ca.as_ref().map(Some));
        let Self { now, request, ref settings, .. } = *self;
        let input = RotationInput { now, request, existing_ca, agents: &agents, settings };
        let next = ca.next_state(&input).unwrap();
        if crashes {
            return;
        }
        let is_ending = |ca: &FleetCa| ca.rotation.as_ref().is_some_and(|rotation| rotation.ends_at.is_some());
        if is_ending(&next) && !is_ending(&ca) {
            for cluster in ca.pending_agents(&agents, self.now) {
                assert!(self.now >= ca.rotation.as_ref().unwrap().deadline, "a stage ended early");
                self.agents[cluster.parse::<usize>().unwrap()].missed.stage = true;
            }
        }
        let is_forced = next.rotation.as_ref().is_some_and(|rotation| rotation.forced);
        for agent in &mut self.agents {
            agent.missed.forced_stage |= is_forced && agent.missed.stage;
            agent.missed.rotations += usize::from(next.signer_id() != ca.signer_id());
        }
        (self.stored, self.request) = (format::write(&next), None);
    }

    /// Whether hub and agent accept each other for user traffic, and for the control channel.
    fn accepts(&self, agent: &Agent) -> (bool, bool) {
        let ca = self.ca();
        let hub = ca.signer.issue(&LeafSpec::fleet(Role::HubControl, DAY), &agent.key.public(), self.now).unwrap();
        let hub_chain: Vec<_> = [&hub].into_iter().chain(ca.cross_certificates()).map(|it| it.der().clone()).collect();
        let verifies =
            |roots: &[IssuedCertificate], chain: &[_]| TrustRoots::new(roots).verify(chain, self.now).is_ok();
        let leaf = [agent.leaf.der().clone()];
        (
            verifies(&agent.trust, &hub_chain[..1]) && verifies(&ca.trust(), &leaf),
            verifies(&agent.trust, &hub_chain) && verifies(&ca.known_cas(), &leaf),
        )
    }

    fn sync_agent(&mut self, index: usize) {
        if !self.agents[index].online || !self.accepts(&self.agents[index]).1 {
            return;
        }
        let (ca, it) = (self.ca(), &mut self.agents[index]);
        if self.now >= it.leaf.renew_at() || !it.leaf.is_signed_by(ca.signer.certificate()) {
            let leaf = LeafSpec::fleet(agent(1), self.settings.agent_lifetime);
            it.leaf = ca.signer.issue(&leaf, &it.key.public(), self.now).unwrap();
        }
        (it.trust, it.missed) = (ca.trust(), Missed::default());
    }

    /// Runs until no rotation is under way, skipping the waits.
    fn finish(&mut self) {
        for _ in 0..8 {
            self.reconcile(false);
            (0..self.agents.len()).for_each(|index| self.sync_agent(index));
            self.reconcile(false);
            let ca = self.ca();
            match ca.rotation {
                Some(_) => self.now = self.now.max(ca.next_transition_at(false).unwrap()),
                None => return,
            }
        }
        panic!("the rotation does not end");
    }

    fn rotate(&mut self, request: RotationRequest) {
        self.request = Some(request);
        self.finish();
    }

    fn check(&self) {
        for agent in self.agents.iter().filter(|agent| self.now < agent.leaf.not_after) {
            let (traffic, control) = self.accepts(agent);
            assert!(traffic || agent.missed.stage, "an up-to-date agent was rejected");
            assert!(control || agent.missed.forced_stage || agent.missed.rotations > 5, "an agent cannot renew");
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Reconcile { crashes: bool },
    SyncAgent(usize),
    ToggleOnline(usize),
    Wait(Duration),
    Request(RotationRequest),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        10 => prop::bool::weighted(0.2).prop_map(|crashes| Step::Reconcile { crashes }),
        8 => (0..3usize).prop_map(Step::SyncAgent),
        1 => (0..3usize).prop_map(Step::ToggleOnline),
        6 => prop::sample::select(vec![SECOND, 6 * SECOND, 61 * SECOND, 8 * DAY]).prop_map(Step::Wait),
        2 => prop::sample::select(vec![RotationRequest::Staged, RotationRequest::Staged, RotationRequest::Staged, RotationRequest::Forced]).prop_map(Step::Request),
    ]
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn up_to_date_agents_stay_trusted_through_crashes_and_outages(steps in prop::collection::vec(step(), 90)) {
        let mut sim = Simulation::new(3);
        for step in steps {
            match step {
                Step::Reconcile { crashes } => {
                    sim.reconcile(crashes);
                    sim.check();
                }
                Step::SyncAgent(index) => sim.sync_agent(index),
                Step::ToggleOnline(index) => sim.agents[index].online ^= true,
                Step::Wait(time) => sim.now += time,
                Step::Request(request) => sim.request = Some(request),
            }
        }
        sim.finish();
        sim.check();
        prop_assert_eq!(sim.ca().trust().len(), 1);
    }
}

#[test]
fn a_fleet_that_is_online_rotates_in_seconds() {
    let mut sim = Simulation::new(2);
    let (start, old) = (sim.now, sim.ca().signer_id());
    sim.rotate(RotationRequest::Staged);
    assert!(sim.now < start + 20 * SECOND && sim.ca().signer_id() != old);
    assert!(sim.agents.iter().all(|agent| sim.accepts(agent) == (true, true)));
}

#[test]
fn an_agent_offline_for_five_rotations_may_only_renew() {
    let mut sim = Simulation::new(1);
    sim.agents[0].online = false;
    (0..5).for_each(|_| sim.rotate(RotationRequest::Staged));
    assert_eq!(sim.accepts(&sim.agents[0]), (false, true));
    sim.agents[0].online = true;
    sim.sync_agent(0);
    assert_eq!(sim.accepts(&sim.agents[0]), (true, true));
}

#[test]
fn a_forced_rotation_leaves_no_key_that_was_stored_before_it() {
    for passes in 0..6 {
        let mut sim = Simulation::new(2);
        sim.rotate(RotationRequest::Staged);
        sim.request = Some(RotationRequest::Staged);
        for _ in 0..passes {
            sim.reconcile(false);
            (0..2).for_each(|index| sim.sync_agent(index));
            sim.now += 6 * SECOND;
        }
        let (start, leaked) = (sim.now, sim.ca().known_cas());
        sim.agents[1].online = false;
        sim.rotate(RotationRequest::Forced);
        assert!(sim.now < start + 140 * SECOND);
        assert!(leaked.iter().all(|ca| !sim.ca().is_known_ca(&id(ca))));
        assert_eq!((sim.accepts(&sim.agents[0]), sim.accepts(&sim.agents[1])), ((true, true), (false, false)));
    }
}

#[test]
fn automatic_rotation_keeps_an_agent_trusted_for_thirty_years() {
    let (mut sim, mut signers) = (Simulation::new(1), std::collections::BTreeSet::new());
    for _ in 0..30 * 365 / 90 {
        sim.now += 90 * DAY;
        assert_eq!(sim.accepts(&sim.agents[0]), (true, true));
        sim.finish();
        signers.insert(sim.ca().signer_id());
    }
    assert!(signers.len() >= 5);
}

#[test]
fn a_ca_that_expired_while_the_hub_was_off_is_replaced_at_once() {
    let mut sim = Simulation::new(1);
    sim.now += 4000 * DAY;
    sim.reconcile(false);
    assert!(sim.ca().rotation.is_none() && sim.ca().signer.certificate().not_after > sim.now);
}

#[test]
fn a_user_supplied_ca_is_adopted_and_never_replaced() {
    let mut sim = Simulation::new(2);
    sim.agents[1].online = false;
    let existing_ca = CertificateAuthority::generate("own", sim.now, 100 * DAY).unwrap();
    sim.existing_ca = Some(existing_ca.clone());
    sim.finish();
    assert_eq!(sim.ca().signer, existing_ca);
    assert_eq!((sim.accepts(&sim.agents[0]), sim.accepts(&sim.agents[1])), ((true, true), (false, true)));

    sim.now += 70 * DAY;
    sim.rotate(RotationRequest::Staged);
    assert_eq!(sim.ca().signer, existing_ca);
    sim.rotate(RotationRequest::Forced);
    assert_eq!(sim.ca().known_cas(), [existing_ca.certificate().clone()]);
}
