//! Rotation on a simulated clock, with real certificates, crashes and absent agents.

use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use spokegate_api::{
    fixtures::{DAY, agent, seeded},
    format,
    settings::Certificates,
};
use spokegate_pki::{
    issue::{CertificateAuthority, IssuedCertificate, LeafSpec, PrivateKey},
    mtls::TrustRoots,
};
use spokegate_types::names::Role;

use super::{
    rotation::{AgentTrustStatus, RotationInput, RotationRequest},
    state::{FleetCa, id},
};

const SECOND: Duration = Duration::from_secs(1);

struct Agent {
    key: PrivateKey,
    leaf: IssuedCertificate,
    trust: Vec<IssuedCertificate>,
    online: bool,
    /// A stage has ended without it.
    missed_a_stage: bool,
    missed_a_forced_stage: bool,
    rotations_missed: usize,
}

struct World {
    now: SystemTime,
    /// All that survives a crash.
    stored: Vec<u8>,
    request: Option<RotationRequest>,
    existing_ca: Option<CertificateAuthority>,
    settings: Certificates,
    agents: Vec<Agent>,
}

impl World {
    fn new(agents: usize) -> Self {
        let (now, settings) = (SystemTime::UNIX_EPOCH + 20_000 * DAY, Certificates::default());
        let input = RotationInput { now, request: None, existing_ca: None, agents: &[], settings: &settings };
        let ca = FleetCa::create(&input).unwrap().unwrap();
        let join = |_| {
            let key = PrivateKey::generate().unwrap();
            let leaf =
                ca.signer.issue(&LeafSpec::fleet(agent(1), settings.agent_lifetime), &key.public(), now).unwrap();
            let (missed_a_stage, missed_a_forced_stage) = (false, false);
            Agent {
                key,
                leaf,
                trust: ca.trust(),
                online: true,
                missed_a_stage,
                missed_a_forced_stage,
                rotations_missed: 0,
            }
        };
        let agents = (0..agents).map(join).collect();
        Self { now, stored: format::write(&ca), request: None, existing_ca: None, settings, agents }
    }

    fn ca(&self) -> FleetCa {
        FleetCa::read(&self.stored).unwrap()
    }

    fn standings(&self, ca: &FleetCa) -> Vec<AgentTrustStatus> {
        let standing = |(index, agent): (usize, &Agent)| AgentTrustStatus {
            cluster: index.to_string(),
            issuer: Some(ca.issuer_of(&agent.leaf).unwrap_or("dropped".into())),
            trusted_cas: agent.trust.iter().map(id).collect(),
            expiry: Some(agent.leaf.not_after),
            suspended: false,
        };
        self.agents.iter().enumerate().map(standing).collect()
    }

    /// One pass of the leader. If it `crashes`, its write is lost.
    fn lead(&mut self, crashes: bool) {
        let ca = self.ca();
        let (agents, existing_ca) = (self.standings(&ca), self.existing_ca.as_ref().map(Some));
        let input = RotationInput {
            now: self.now,
            request: self.request,
            existing_ca,
            agents: &agents,
            settings: &self.settings,
        };
        let next = ca.next_state(&input).unwrap();
        if crashes {
            return;
        }
        let is_settled = |ca: &FleetCa| ca.rotation.as_ref().is_some_and(|rotation| rotation.ends_at.is_some());
        if is_settled(&next) && !is_settled(&ca) {
            for late in ca.pending_agents(&agents, self.now) {
                assert!(self.now >= ca.rotation.as_ref().unwrap().deadline, "a stage ended early");
                self.agents[late.parse::<usize>().unwrap()].missed_a_stage = true;
            }
        }
        let is_forced = next.rotation.as_ref().is_some_and(|rotation| rotation.forced);
        for agent in &mut self.agents {
            agent.missed_a_forced_stage |= is_forced && agent.missed_a_stage;
            agent.rotations_missed += usize::from(next.signer_id() != ca.signer_id());
        }
        (self.stored, self.request) = (format::write(&next), None);
    }

    /// Whether hub and agent accept each other for user traffic, and for control.
    fn accept(&self, agent: &Agent) -> (bool, bool) {
        let ca = self.ca();
        let hub = ca.signer.issue(&LeafSpec::fleet(Role::HubControl, DAY), &agent.key.public(), self.now).unwrap();
        let linked: Vec<_> = [&hub].into_iter().chain(ca.cross_certificates()).map(|it| it.der().clone()).collect();
        let verifies =
            |roots: &[IssuedCertificate], chain: &[_]| TrustRoots::new(roots).verify(chain, self.now).is_ok();
        let leaf = [agent.leaf.der().clone()];
        (
            verifies(&agent.trust, &linked[..1]) && verifies(&ca.trust(), &leaf),
            verifies(&agent.trust, &linked) && verifies(&ca.known_cas(), &leaf),
        )
    }

    fn visit(&mut self, index: usize) {
        if !self.agents[index].online || !self.accept(&self.agents[index]).1 {
            return;
        }
        let (ca, it) = (self.ca(), &mut self.agents[index]);
        if self.now >= it.leaf.renew_at() || !it.leaf.is_signed_by(ca.signer.certificate()) {
            let leaf = LeafSpec::fleet(agent(1), self.settings.agent_lifetime);
            it.leaf = ca.signer.issue(&leaf, &it.key.public(), self.now).unwrap();
        }
        (it.trust, it.missed_a_stage, it.missed_a_forced_stage, it.rotations_missed) = (ca.trust(), false, false, 0);
    }

    /// Runs until no rotation is under way, skipping the waits.
    fn finish(&mut self) {
        for _ in 0..8 {
            self.lead(false);
            (0..self.agents.len()).for_each(|index| self.visit(index));
            self.lead(false);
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
            let (traffic, control) = self.accept(agent);
            assert!(traffic || agent.missed_a_stage, "an agent that did its part was cut off");
            assert!(control || agent.missed_a_forced_stage || agent.rotations_missed > 5, "an agent has no way back");
        }
    }
}

#[derive(Clone, Debug)]
enum Happening {
    Lead { crashes: bool },
    Visit(usize),
    Toggle(usize),
    Wait(Duration),
    Ask(RotationRequest),
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        10 => prop::bool::weighted(0.2).prop_map(|crashes| Happening::Lead { crashes }),
        8 => (0..3usize).prop_map(Happening::Visit),
        1 => (0..3usize).prop_map(Happening::Toggle),
        6 => prop::sample::select(vec![SECOND, 6 * SECOND, 61 * SECOND, 8 * DAY]).prop_map(Happening::Wait),
        2 => prop::sample::select(vec![RotationRequest::Staged, RotationRequest::Staged, RotationRequest::Staged, RotationRequest::Forced]).prop_map(Happening::Ask),
    ]
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn no_order_of_crashes_and_absences_cuts_off_an_agent_that_did_its_part(happenings in prop::collection::vec(happening(), 90)) {
        let mut world = World::new(3);
        for happening in happenings {
            match happening {
                Happening::Lead { crashes } => {
                    world.lead(crashes);
                    world.check();
                }
                Happening::Visit(index) => world.visit(index),
                Happening::Toggle(index) => world.agents[index].online ^= true,
                Happening::Wait(time) => world.now += time,
                Happening::Ask(request) => world.request = Some(request),
            }
        }
        world.finish();
        world.check();
        prop_assert_eq!(world.ca().trust().len(), 1);
    }
}

#[test]
fn a_fleet_that_is_online_rotates_in_seconds() {
    let mut world = World::new(2);
    let (start, old) = (world.now, world.ca().signer_id());
    world.rotate(RotationRequest::Staged);
    assert!(world.now < start + 20 * SECOND && world.ca().signer_id() != old);
    assert!(world.agents.iter().all(|agent| world.accept(agent) == (true, true)));
}

#[test]
fn an_agent_that_slept_through_five_rotations_may_renew_and_nothing_else() {
    let mut world = World::new(1);
    world.agents[0].online = false;
    (0..5).for_each(|_| world.rotate(RotationRequest::Staged));
    assert_eq!(world.accept(&world.agents[0]), (false, true));
    world.agents[0].online = true;
    world.visit(0);
    assert_eq!(world.accept(&world.agents[0]), (true, true));
}

#[test]
fn a_forced_rotation_leaves_no_key_that_was_stored_before_it() {
    for passes in 0..6 {
        let mut world = World::new(2);
        world.rotate(RotationRequest::Staged);
        world.request = Some(RotationRequest::Staged);
        for _ in 0..passes {
            world.lead(false);
            (0..2).for_each(|index| world.visit(index));
            world.now += 6 * SECOND;
        }
        let (start, leaked) = (world.now, world.ca().known_cas());
        world.agents[1].online = false;
        world.rotate(RotationRequest::Forced);
        assert!(world.now < start + 140 * SECOND);
        assert!(leaked.iter().all(|ca| !world.ca().is_known_ca(&id(ca))));
        assert_eq!((world.accept(&world.agents[0]), world.accept(&world.agents[1])), ((true, true), (false, false)));
    }
}

#[test]
fn a_fleet_left_alone_for_thirty_years_never_loses_an_agent() {
    let (mut world, mut signers) = (World::new(1), std::collections::BTreeSet::new());
    for _ in 0..30 * 365 / 90 {
        world.now += 90 * DAY;
        assert_eq!(world.accept(&world.agents[0]), (true, true));
        world.finish();
        signers.insert(world.ca().signer_id());
    }
    assert!(signers.len() >= 5);
}

#[test]
fn a_ca_that_expired_while_the_hub_was_off_is_replaced_at_once() {
    let mut world = World::new(1);
    world.now += 4000 * DAY;
    world.lead(false);
    assert!(world.ca().rotation.is_none() && world.ca().signer.certificate().not_after > world.now);
}

#[test]
fn a_users_own_ca_is_rotated_to_and_never_away_from() {
    let mut world = World::new(2);
    world.agents[1].online = false;
    let existing_ca = CertificateAuthority::generate("own", world.now, 100 * DAY).unwrap();
    world.existing_ca = Some(existing_ca.clone());
    world.finish();
    assert_eq!(world.ca().signer, existing_ca);
    assert_eq!((world.accept(&world.agents[0]), world.accept(&world.agents[1])), ((true, true), (false, true)));

    world.now += 70 * DAY;
    world.rotate(RotationRequest::Staged);
    assert_eq!(world.ca().signer, existing_ca);
    world.rotate(RotationRequest::Forced);
    assert_eq!(world.ca().known_cas(), [existing_ca.certificate().clone()]);
}
