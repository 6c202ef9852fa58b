//! What an agent makes of its store, and of the hub's orders.

use std::time::SystemTime;

use spokegate_api::{
    address::Address,
    fixtures::{DAY, agent, cluster},
    format,
    settings::AgentSettings,
};
use spokegate_control::{
    agent_identity::{ApplyContext, StoredIdentity},
    messages::AgentConfigUpdate,
};
use spokegate_pki::issue::{IssuedCertificate, PrivateKey};
use spokegate_storage::{
    fixtures::{bundle, new_ca, sign},
    fleet_ca::{self, FleetCa},
};
use spokegate_types::names::Role;

use super::{
    state::{AgentState, Configured},
    store::StoredSecrets,
};

struct Agent {
    settings: AgentSettings,
    key: PrivateKey,
    identity: Option<StoredIdentity>,
    bundle: Option<String>,
}

fn addresses(hosts: &[&str]) -> Vec<Address> {
    hosts.iter().map(|host| Address::new(*host, 8091).unwrap()).collect()
}

fn config(ca: &FleetCa, hosts: &[&str], certificate: Option<IssuedCertificate>) -> AgentConfigUpdate {
    AgentConfigUpdate {
        certificate,
        ..AgentConfigUpdate::new(ca, addresses(hosts), true, false, serde_json::json!({}))
    }
}

impl Agent {
    fn new() -> Self {
        let settings = AgentSettings { cluster_name: "edge".into(), ..AgentSettings::default() };
        Self { settings, key: PrivateKey::generate().unwrap(), identity: None, bundle: None }
    }

    fn apply(&mut self, config: AgentConfigUpdate, joining: bool) -> Result<(), &'static str> {
        let context = ApplyContext {
            cluster: &cluster(),
            cluster_uid: None,
            key: self.key.public(),
            current: self.identity.as_ref(),
            configured_cas: Configured::new(&self.settings).unwrap().cas.iter().map(fleet_ca::id).collect(),
            joining: joining.then_some((SystemTime::now() - DAY / 24, &[])),
        };
        self.identity = Some(context.apply(config)?);
        Ok(())
    }

    fn take(&mut self, ca: &FleetCa, joining: bool) {
        self.apply(config(ca, &["a"], Some(sign(ca, agent(1), &self.key, SystemTime::now()))), joining).unwrap();
    }

    fn standing(&self, now: SystemTime) -> AgentState {
        let identity = self.identity.as_ref().map(|identity| String::from_utf8(format::write(identity)).unwrap());
        let stored = StoredSecrets { key: None, identity, bundle: self.bundle.clone() };
        AgentState::decide(&Configured::new(&self.settings).unwrap(), &stored, &self.key.pem(), None, now).unwrap()
    }

    #[track_caller]
    fn says(&self, now: SystemTime, cause: &str) {
        let why = self.standing(now).readiness(&Configured::new(&self.settings).unwrap(), &Ok(()), None).unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
}

#[test]
fn an_agent_that_cannot_join_says_why() {
    let (mut it, now) = (Agent::new(), SystemTime::now());
    it.says(now, "there is no join bundle in the Secret spokegate-agent-join");
    it.bundle = Some("hunter2".into());
    it.says(now, "is wrong: it does not start with");
    it.bundle = Some(bundle(&new_ca(), 1, now).encode());
    it.says(now, "waiting for the hub to sign its key");
    it.says(now + 2 * DAY, "the join bundle expired at");
    it.settings.cluster_name = "other".into();
    it.says(now, "it is for edge, not other");
}

#[test]
fn a_member_ignores_its_spent_bundle_and_older_ones_but_not_a_newer_one() {
    let (mut it, ca, now) = (Agent::new(), new_ca(), SystemTime::now());
    it.take(&ca, true);
    for (id, made, applies) in [(1, now, false), (2, now - DAY / 2, false), (2, now, true)] {
        it.bundle = Some(bundle(&ca, id, made).encode());
        let standing = it.standing(now);
        assert_eq!((standing.member.is_ok(), standing.application.is_ok()), (true, applies));
    }
    it.bundle = Some("junk".into());
    assert!(it.standing(now).member.is_ok());
}

#[test]
fn a_member_whose_certificate_has_expired_says_so_and_names_the_command() {
    let mut it = Agent::new();
    it.take(&new_ca(), true);
    it.says(SystemTime::now() + 2 * DAY, "the agent's certificate expired at");
    it.says(SystemTime::now() + 2 * DAY, "spokegate join edge");
}

#[test]
fn orders_that_would_strand_the_agent_are_refused() {
    let (mut it, ca, now) = (Agent::new(), new_ca(), SystemTime::now());
    it.take(&ca, true);
    let other = Role::Agent("other".parse().unwrap(), [1; 16].into());
    for certificate in [
        sign(&ca, agent(1), &PrivateKey::generate().unwrap(), now),
        sign(&ca, other, &it.key, now),
        sign(&new_ca(), agent(1), &it.key, now),
    ] {
        assert!(it.apply(config(&ca, &[], Some(certificate)), false).is_err());
    }
    assert!(it.apply(config(&new_ca(), &[], None), false).is_err());
}

#[test]
fn an_agent_dials_the_latest_addresses_and_those_before() {
    let (mut it, ca) = (Agent::new(), new_ca());
    it.take(&ca, true);
    for (told, dialled) in [(&["b"][..], ["b", "a"]), (&["b"], ["b", "a"]), (&[], ["b", "a"]), (&["c"], ["c", "b"])] {
        it.apply(config(&ca, told, None), false).unwrap();
        assert_eq!(it.identity.as_ref().unwrap().addresses().cloned().collect::<Vec<_>>(), addresses(&dialled));
    }
}

#[test]
fn a_ca_that_the_hub_dropped_is_not_brought_back_by_the_values() {
    let (mut it, old, new, next) = (Agent::new(), new_ca(), new_ca(), new_ca());
    let trusted = |it: &Agent| it.standing(SystemTime::now()).application.unwrap().papers.trust;
    it.settings.hub.ca = Some(old.signer.certificate().pem());
    assert_eq!(trusted(&it), old.trust());
    it.take(&old, true);
    it.take(&new, false);
    it.take(&new, false);
    assert_eq!(trusted(&it), new.trust());
    it.settings.hub.ca = Some(next.signer.certificate().pem());
    assert_eq!(trusted(&it), [next.trust(), new.trust()].concat());
}

#[test]
fn an_agent_without_hub_ca_joins_again_by_key_once_its_spoke_names_the_key() {
    let (mut it, ca, later) = (Agent::new(), new_ca(), SystemTime::now() + 2 * DAY);
    it.take(&ca, true);
    assert!(it.standing(later).application.is_err());
    it.apply(AgentConfigUpdate { joins_by_key: true, ..config(&ca, &[], None) }, false).unwrap();
    let application = it.standing(later).application.unwrap();
    assert_eq!((application.papers.trust, application.addresses), (ca.trust(), addresses(&["a"])));
    assert_eq!(application.papers.key, it.key);
}

#[test]
fn only_a_new_enrolment_or_a_ca_dropped_by_force_revokes_connections() {
    let (old, forced, mut staged) = (new_ca(), new_ca(), new_ca());
    let certificate = old.signer.certificate().clone();
    staged.retired.push(fleet_ca::RetiredCa { link: certificate.clone(), certificate });
    for (ca, id, invalidates_connections) in
        [(&old, 1, false), (&staged, 1, false), (&forced, 1, true), (&old, 2, true)]
    {
        let mut it = Agent::new();
        it.take(&old, true);
        let earlier = it.identity.clone();
        it.apply(config(ca, &[], Some(sign(ca, agent(id), &it.key, SystemTime::now()))), id == 2).unwrap();
        assert_eq!(it.identity.unwrap().invalidates_connections(earlier.as_ref()), invalidates_connections);
    }

    // The operator replaced their own CA, and that rotation had ended before they forced it.
    let mut it = Agent::new();
    it.take(&staged, true);
    let earlier = it.identity.clone();
    staged.retired.clear();
    it.take(&staged, false);
    assert!(it.identity.unwrap().invalidates_connections(earlier.as_ref()));
}
