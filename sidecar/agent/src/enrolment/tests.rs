//! The state that an agent derives from its store and from config updates.

use std::time::SystemTime;

use spokegate_api::{
    Address,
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
    state::{AgentState, EnrolmentConfig},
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
    let update = AgentConfigUpdate::new(ca, addresses(hosts), true, false, serde_json::json!({}));
    AgentConfigUpdate { certificate, ..update }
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
            configured_cas: EnrolmentConfig::new(&self.settings).unwrap().cas.iter().map(fleet_ca::id).collect(),
            joining: joining.then_some((SystemTime::now() - DAY / 24, &[])),
        };
        self.identity = Some(context.apply(config)?);
        Ok(())
    }

    fn issue_certificate(&mut self, ca: &FleetCa, joining: bool) {
        self.apply(config(ca, &["a"], Some(sign(ca, agent(1), &self.key, SystemTime::now()))), joining).unwrap();
    }

    fn state(&self, now: SystemTime) -> AgentState {
        let identity = self.identity.as_ref().map(|identity| String::from_utf8(format::write(identity)).unwrap());
        let stored = StoredSecrets { key: None, identity, bundle: self.bundle.clone() };
        AgentState::derive(&EnrolmentConfig::new(&self.settings).unwrap(), &stored, &self.key.pem(), None, now).unwrap()
    }

    #[track_caller]
    fn assert_unready(&self, now: SystemTime, cause: &str) {
        let reason =
            self.state(now).readiness(&EnrolmentConfig::new(&self.settings).unwrap(), &Ok(()), None).unwrap_err();
        assert!(reason.contains(cause), "{reason}");
    }
}

#[test]
fn readiness_reports_why_the_agent_cannot_join() {
    let (mut fixture, now) = (Agent::new(), SystemTime::now());
    fixture.assert_unready(now, "there is no join bundle in the Secret spokegate-agent-join");
    fixture.bundle = Some("hunter2".into());
    fixture.assert_unready(now, "is wrong: it does not start with");
    fixture.bundle = Some(bundle(&new_ca(), 1, now).encode());
    fixture.assert_unready(now, "waiting for the hub to sign its key");
    fixture.assert_unready(now + 2 * DAY, "the join bundle expired at");
    fixture.settings.cluster_name = "other".into();
    fixture.assert_unready(now, "it is for edge, not other");
}

#[test]
fn an_enrolled_agent_ignores_used_and_older_bundles_but_not_a_newer_one() {
    let (mut fixture, ca, now) = (Agent::new(), new_ca(), SystemTime::now());
    fixture.issue_certificate(&ca, true);
    for (id, issued_at, joins) in [(1, now, false), (2, now - DAY / 2, false), (2, now, true)] {
        fixture.bundle = Some(bundle(&ca, id, issued_at).encode());
        let state = fixture.state(now);
        assert_eq!((state.enrolled.is_ok(), state.join_request.is_ok()), (true, joins));
    }
    fixture.bundle = Some("junk".into());
    assert!(fixture.state(now).enrolled.is_ok());
}

#[test]
fn readiness_reports_an_expired_certificate_and_the_join_command() {
    let mut fixture = Agent::new();
    fixture.issue_certificate(&new_ca(), true);
    fixture.assert_unready(SystemTime::now() + 2 * DAY, "the agent's certificate expired at");
    fixture.assert_unready(SystemTime::now() + 2 * DAY, "spokegate join edge");
}

#[test]
fn a_config_update_with_unusable_credentials_is_rejected() {
    let (mut fixture, ca, now) = (Agent::new(), new_ca(), SystemTime::now());
    fixture.issue_certificate(&ca, true);
    let other = Role::Agent("other".parse().unwrap(), [1; 16].into());
    for certificate in [
        sign(&ca, agent(1), &PrivateKey::generate().unwrap(), now),
        sign(&ca, other, &fixture.key, now),
        sign(&new_ca(), agent(1), &fixture.key, now),
    ] {
        assert!(fixture.apply(config(&ca, &[], Some(certificate)), false).is_err());
    }
    assert!(fixture.apply(config(&new_ca(), &[], None), false).is_err());
}

#[test]
fn an_agent_takes_only_the_update_after_the_one_that_it_has_stored() {
    let (mut fixture, ca) = (Agent::new(), new_ca());
    fixture.issue_certificate(&ca, true);
    let update = |host, version| AgentConfigUpdate { version, ..config(&ca, &[host], None) };
    // As a restarted agent or another replica would read it.
    let held = |fixture: &Agent| StoredIdentity::config_version(fixture.state(SystemTime::now()).identity.as_ref());
    let first = held(&fixture);
    fixture.apply(update("new", Some(first.next())), false).unwrap();
    for outdated in [first, first.next()] {
        assert!(fixture.apply(update("old", Some(outdated)), false).unwrap_err().contains("outdated"));
    }
    // A hub that was rolled back sends no version, and its update counts too.
    fixture.apply(update("unversioned", None), false).unwrap();
    assert_eq!(held(&fixture), first.next().next());

    fixture.identity.as_mut().unwrap().config.version = serde_json::from_value(u64::MAX.into()).unwrap();
    fixture.apply(update("wrapped", Some(held(&fixture).next())), false).unwrap();
}

#[test]
fn an_agent_dials_the_current_and_previous_addresses() {
    let (mut fixture, ca) = (Agent::new(), new_ca());
    fixture.issue_certificate(&ca, true);
    for (received, dialled) in [(&["b"][..], ["b", "a"]), (&["b"], ["b", "a"]), (&[], ["b", "a"]), (&["c"], ["c", "b"])]
    {
        fixture.apply(config(&ca, received, None), false).unwrap();
        assert_eq!(fixture.identity.as_ref().unwrap().addresses().cloned().collect::<Vec<_>>(), addresses(&dialled));
    }
}

#[test]
fn hub_ca_does_not_restore_a_superseded_ca() {
    let (mut fixture, old, new, next) = (Agent::new(), new_ca(), new_ca(), new_ca());
    let trusted = |fixture: &Agent| fixture.state(SystemTime::now()).join_request.unwrap().credentials.trust;
    fixture.settings.hub.ca = Some(old.signer.certificate().pem());
    assert_eq!(trusted(&fixture), old.trust());
    fixture.issue_certificate(&old, true);
    fixture.issue_certificate(&new, false);
    fixture.issue_certificate(&new, false);
    assert_eq!(trusted(&fixture), new.trust());
    fixture.settings.hub.ca = Some(next.signer.certificate().pem());
    assert_eq!(trusted(&fixture), [next.trust(), new.trust()].concat());
}

#[test]
fn an_agent_without_hub_ca_joins_again_by_key_once_its_spoke_names_the_key() {
    let (mut fixture, ca, later) = (Agent::new(), new_ca(), SystemTime::now() + 2 * DAY);
    fixture.issue_certificate(&ca, true);
    assert!(fixture.state(later).join_request.is_err());
    fixture.apply(AgentConfigUpdate { joins_by_key: true, ..config(&ca, &[], None) }, false).unwrap();
    let join_request = fixture.state(later).join_request.unwrap();
    assert_eq!((join_request.credentials.trust, join_request.addresses), (ca.trust(), addresses(&["a"])));
    assert_eq!(join_request.credentials.key, fixture.key);
}

#[test]
fn only_a_new_enrolment_or_a_ca_dropped_by_force_revokes_connections() {
    let (old, forced, mut staged) = (new_ca(), new_ca(), new_ca());
    let certificate = old.signer.certificate().clone();
    staged.retired.push(fleet_ca::RetiredCa { cross_certificate: certificate.clone(), certificate });
    for (ca, id, invalidates_connections) in
        [(&old, 1, false), (&staged, 1, false), (&forced, 1, true), (&old, 2, true)]
    {
        let mut fixture = Agent::new();
        fixture.issue_certificate(&old, true);
        let previous = fixture.identity.clone();
        fixture.apply(config(ca, &[], Some(sign(ca, agent(id), &fixture.key, SystemTime::now()))), id == 2).unwrap();
        assert_eq!(fixture.identity.unwrap().invalidates_connections(previous.as_ref()), invalidates_connections);
    }

    // The operator replaced their own CA, and that rotation had ended before they forced it.
    let mut fixture = Agent::new();
    fixture.issue_certificate(&staged, true);
    let previous = fixture.identity.clone();
    staged.retired.clear();
    fixture.issue_certificate(&staged, false);
    assert!(fixture.identity.unwrap().invalidates_connections(previous.as_ref()));
}
