//! Who is admitted, given Spokes and Secrets as the API server would hold them.

use std::{collections::BTreeSet, sync::Arc, time::SystemTime};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use proptest::{collection::vec, prelude::*};
use spokegate_api::{
    agent_info::AgentInfo,
    fixtures::{DAY, agent, cluster, reporting, seeded},
    spoke::{ENROLMENT_ANNOTATION, JOINED_ANNOTATION, REJOIN_ANNOTATION, Spoke},
};
use spokegate_pki::{
    issue::{IssuedCertificate, LeafSpec, PrivateKey},
    mtls::{PeerVerifier, TlsIdentity, TrustRoots},
};
use spokegate_storage::{
    enrolment::Enrolment,
    fixtures::{bundle, new_ca, sign},
    fleet_ca::{FleetCa, RetiredCa},
    hub_secret::{HubSecret, enrolment_secret, join_secret},
};
use spokegate_tunnel::{Transport, TunnelScope};
use spokegate_types::{
    config::Capability,
    names::{EnrolmentId, Role},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{admission::Admission, index::Roster};

struct Hub {
    ca: FleetCa,
    spoke: Option<Spoke>,
    secrets: Vec<Secret>,
    key: PrivateKey,
    voided: BTreeSet<EnrolmentId>,
}

fn spoke(uid: &str) -> Option<Spoke> {
    let mut spoke = Spoke::new("edge", Default::default());
    spoke.metadata.uid = Some(uid.into());
    Some(spoke)
}

impl Hub {
    fn new() -> Self {
        Self {
            ca: new_ca(),
            spoke: spoke("spoke"),
            secrets: Vec::new(),
            key: PrivateKey::generate().unwrap(),
            voided: BTreeSet::new(),
        }
    }

    fn enrolled() -> Self {
        let mut hub = Self::new();
        hub.enrol(|_| ());
        hub
    }

    fn enrol(&mut self, change: impl FnOnce(&mut Enrolment)) {
        let (origin, spoke) = (self.ca.origin.clone(), self.spoke.as_ref().unwrap());
        let mut enrolment = Enrolment::new([1; 16].into(), self.key.public(), origin, spoke, None);
        enrolment.secret_uid = Some("secret".into());
        change(&mut enrolment);
        self.secrets = vec![enrolment_secret(None, &cluster(), &enrolment)];
        self.secrets[0].metadata.uid = Some("secret".into());
    }

    fn invite(&mut self, id: u8, now: SystemTime) -> IssuedCertificate {
        let bundle = bundle(&self.ca, id, now);
        self.secrets.push(join_secret(None, &cluster(), self.spoke.as_ref().unwrap(), &bundle));
        bundle.certificate
    }

    fn roster(&self) -> Roster {
        let spokes = self.spoke.iter().map(|spoke| (spoke.name_any(), Arc::new(spoke.clone()))).collect();
        let secrets =
            self.secrets.iter().map(|it| (it.name_any(), Arc::new(HubSecret::read(it.clone()).unwrap()))).collect();
        Roster::derive(&Default::default(), &Default::default(), &spokes, &secrets, &self.voided)
    }

    fn leaf(&self, role: Role) -> IssuedCertificate {
        sign(&self.ca, role, &self.key, SystemTime::now())
    }

    fn admits(&self, leaf: &IssuedCertificate) -> Result<TunnelScope, String> {
        let identity = Admission::new(&self.ca).identify(&self.roster(), &[leaf.der().clone()], SystemTime::now());
        identity.map(|identity| identity.scope)
    }

    #[track_caller]
    fn refuses(&self, leaf: &IssuedCertificate, cause: &str) {
        let why = self.admits(leaf).unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
}

#[test]
fn only_an_agents_certificate_of_todays_enrolment_and_key_carries_traffic() {
    let (hub, now) = (Hub::enrolled(), SystemTime::now());
    assert_eq!(hub.admits(&hub.leaf(agent(1))), Ok(TunnelScope::Full));
    hub.refuses(&hub.leaf(agent(2)), "made anew or joined again");
    hub.refuses(&hub.leaf(Role::Agent("other".parse().unwrap(), [1; 16].into())), "there is no Spoke other");
    hub.refuses(&sign(&hub.ca, agent(1), &PrivateKey::generate().unwrap(), now), "made anew or joined again");
    hub.refuses(&sign(&new_ca(), agent(1), &hub.key, now), "not signed by a fleet CA");
    hub.refuses(&sign(&hub.ca, agent(1), &hub.key, now - 2 * DAY), "expired at");
    hub.refuses(&sign(&hub.ca, agent(1), &hub.key, now + DAY), "clocks is wrong");
    for role in [Role::HubData, Role::HubControl, Role::HubPeer] {
        hub.refuses(&hub.leaf(role), "neither an agent's nor a join bundle's");
    }
}

#[test]
fn five_minutes_of_clock_skew_do_no_harm() {
    let (hub, skew) = (Hub::enrolled(), std::time::Duration::from_secs(300));
    for signed in [SystemTime::now() + skew, SystemTime::now() - skew] {
        assert_eq!(hub.admits(&sign(&hub.ca, agent(1), &hub.key, signed)), Ok(TunnelScope::Full));
    }
}

#[test]
fn a_leaf_of_a_retired_ca_may_only_renew() {
    let mut hub = Hub::enrolled();
    let (leaf, old) = (hub.leaf(agent(1)), std::mem::replace(&mut hub.ca, new_ca()).signer);
    let link = old.cross_sign(hub.ca.signer.certificate(), SystemTime::now()).unwrap();
    hub.ca.retired.push(RetiredCa { certificate: old.certificate().clone(), link });
    assert_eq!(hub.admits(&leaf), Ok(TunnelScope::Renewal));
}

#[test]
fn a_join_certificate_only_joins_and_only_while_its_bundle_is_open() {
    let (mut hub, now) = (Hub::new(), SystemTime::now());
    let first = hub.invite(1, now);
    assert_eq!(hub.admits(&first), Ok(TunnelScope::Join));
    hub.refuses(&bundle(&hub.ca, 1, now).certificate, "used or replaced");
    hub.spoke.as_mut().unwrap().annotations_mut().insert(REJOIN_ANNOTATION.into(), "again".into());
    hub.refuses(&first, "used or replaced");
    let late = hub.invite(2, now - 2 * DAY);
    hub.refuses(&late, "the join bundle expired at");

    let hub = Hub::enrolled();
    hub.refuses(&bundle(&hub.ca, 1, now).certificate, "has been used;");
}

#[test]
fn a_key_joins_only_the_spoke_that_names_it_and_naming_another_revokes_it() {
    let mut hub = Hub::enrolled();
    let shown = |key: &PrivateKey| {
        key.self_signed(&LeafSpec::fleet(Role::Join(cluster(), key.public().id().parse().unwrap()), DAY)).unwrap()
    };
    let other = PrivateKey::generate().unwrap();
    hub.refuses(&shown(&hub.key), "spec.agentPublicKey");
    hub.spoke.as_mut().unwrap().spec.agent_public_key = Some(hub.key.public().pem());
    assert_eq!(
        (hub.admits(&shown(&hub.key)), hub.admits(&hub.leaf(agent(1)))),
        (Ok(TunnelScope::Join), Ok(TunnelScope::Full))
    );
    hub.refuses(&shown(&other), "spec.agentPublicKey");
    hub.spoke.as_mut().unwrap().spec.agent_public_key = Some(other.public().pem());
    hub.refuses(&hub.leaf(agent(1)), "has named another key");
}

#[test]
fn an_enrolment_passes_to_a_restored_spoke_and_not_to_a_new_one() {
    let mut hub = Hub::enrolled();
    let leaf = hub.leaf(agent(1));
    for successor in [None, spoke("new")] {
        hub.spoke = successor;
        assert!(hub.admits(&leaf).is_err() && hub.roster().orphans.len() == 1);
    }
    hub.secrets[0].metadata.uid = Some("restored".into());
    let (id, other) = ("01".repeat(16), "02".repeat(16));
    let joined = (JOINED_ANNOTATION, "true");
    for (uid, annotations, is_adopted) in [
        ("new", vec![], false),
        ("new", vec![joined], true),
        ("new", vec![joined, (ENROLMENT_ANNOTATION, &id)], true),
        ("new", vec![(ENROLMENT_ANNOTATION, &id)], true),
        ("new", vec![joined, (ENROLMENT_ANNOTATION, &other)], false),
        ("spoke", vec![], true),
        ("spoke", vec![joined, (ENROLMENT_ANNOTATION, &other)], false),
    ] {
        hub.spoke = spoke(uid);
        let annotations: Vec<_> = annotations.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        hub.spoke.as_mut().unwrap().annotations_mut().extend(annotations.clone());
        assert_eq!(hub.admits(&leaf).is_ok(), is_adopted, "{uid} {annotations:?}");
        let roster = hub.roster();
        assert!(roster.orphans.is_empty() && roster.members["edge"].unadopted_enrolment().is_none() == is_adopted);
    }
    hub.spoke = None;
    assert!(hub.roster().orphans.is_empty() && hub.roster().has_history);
}

proptest! {
    #![proptest_config(seeded(50))]

    /// In each step the spec names no key, the enrolled one or another, and the mark may be stored.
    #[test]
    fn a_certificate_works_until_another_key_is_named_and_never_after(steps in vec((0..3usize, any::<bool>()), 1..6)) {
        let mut hub = Hub::enrolled();
        let keys = [None, Some(hub.key.public().pem()), Some(PrivateKey::generate().unwrap().public().pem())];
        let (leaf, mut is_void) = (hub.leaf(agent(1)), false);
        for (named, is_stored) in steps {
            hub.spoke.as_mut().unwrap().spec.agent_public_key.clone_from(&keys[named]);
            is_void |= named == 2;
            prop_assert_eq!(hub.admits(&leaf).is_err(), is_void);
            hub.voided = hub.roster().members["edge"].newly_void().map(|held| held.id.clone()).into_iter().collect();
            if is_stored && hub.voided.pop_first().is_some() {
                hub.enrol(|enrolment| enrolment.voided_at = Some(SystemTime::now()));
            }
        }
    }
}

#[test]
fn a_spoke_from_before_the_join_voids_nothing() {
    let mut hub = Hub::new();
    hub.enrol(|enrolment| enrolment.spoke_generation = Some(2));
    hub.spoke.as_mut().unwrap().spec.agent_public_key = Some(PrivateKey::generate().unwrap().public().pem());
    for (generation, is_void) in [(1, false), (3, true)] {
        hub.spoke.as_mut().unwrap().metadata.generation = Some(generation);
        assert_eq!(hub.roster().members["edge"].newly_void().is_some(), is_void);
    }
}

#[test]
fn the_filter_gets_what_the_agent_reported_and_nothing_for_an_agent_that_reported_nothing() {
    let mut hub = Hub::enrolled();
    let route = hub.roster().members["edge"].filter_route();
    assert_eq!((route.pass_through, route.capabilities.len(), route.unavailable), (None, 0, None));

    let mut route_with = |keys: &[u8]| {
        hub.enrol(|enrolment| enrolment.update_agent_info(reporting("a", keys), SystemTime::now()));
        hub.roster().members["edge"].filter_route()
    };
    let (before, rotated) = (route_with(&[1]), route_with(&[1, 2]));
    assert_eq!(before.capabilities, [Capability::BuiltInNames].into());
    assert_ne!(before.pass_through.unwrap().keys_digest, rotated.pass_through.unwrap().keys_digest);

    hub.enrol(|enrolment| enrolment.agent.release = 0);
    assert!(hub.roster().members["edge"].filter_route().unavailable.unwrap().contains("upgrade the agent"));
}

#[test]
fn the_first_uid_that_an_agent_reports_is_pinned() {
    let mut hub = Hub::enrolled();
    let mut pin_after = |reports: Vec<AgentInfo>| {
        hub.enrol(|enrolment| {
            reports.into_iter().for_each(|info| enrolment.update_agent_info(info, SystemTime::now()))
        });
        hub.roster().members["edge"].tunnel_route().cluster_uid.map(|uid| uid.to_string())
    };
    let first_release = AgentInfo::default;
    assert_eq!(pin_after(vec![first_release()]), None);
    let reports = vec![first_release(), reporting("a", &[]), first_release(), reporting("b", &[])];
    assert_eq!(pin_after(reports), Some("a".into()));
}

#[test]
fn a_misconfigured_transport_is_not_replaced_by_another() {
    let mut hub = Hub::enrolled();
    for (spec, cause) in [
        (r#"{"transport":"direct","direct":{"address":"no port"}}"#, "spec.direct.address"),
        (r#"{"transport":"konnectivity","konnectivity":{"address":"a:1","secretName":"absent"}}"#, "no Secret absent"),
    ] {
        hub.spoke.as_mut().unwrap().spec = serde_json::from_str(spec).unwrap();
        let member = &hub.roster().members["edge"];
        assert_eq!(member.tunnel_route().transport, Transport::Unusable);
        assert!(member.filter_route().unavailable.unwrap().contains(cause));
    }
}

#[test]
fn a_damaged_enrolment_is_reported_and_kept() {
    let mut hub = Hub::enrolled();
    hub.secrets[0].data.as_mut().unwrap().values_mut().for_each(|value| value.0.truncate(40));
    let roster = hub.roster();
    assert!(roster.orphans.is_empty());
    assert!(roster.members["edge"].problem.as_ref().unwrap().contains("spokegate-enrolment.edge: it is damaged"));
}

#[tokio::test]
async fn a_listener_for_one_hub_role_takes_no_other_certificate_of_the_fleet() {
    let hub = Hub::new();
    let shown = |role| TlsIdentity::new([&hub.leaf(role)], &hub.key).unwrap();
    for wanted in [Role::HubControl, Role::HubPeer] {
        for role in [Role::HubData, Role::HubControl, Role::HubPeer, agent(1), Role::Join(cluster(), [1; 16].into())] {
            let server = shown(agent(2))
                .server_config(PeerVerifier::hub(wanted.clone(), TrustRoots::new(&hub.ca.trust()), ""))
                .unwrap();
            let client = shown(role.clone()).client_config(PeerVerifier::from_fn(|_| Ok(()))).unwrap();
            let (near, far) = tokio::io::duplex(1 << 16);
            let (accepted, _connected) = tokio::join!(
                TlsAcceptor::from(Arc::new(server)).accept(far),
                TlsConnector::from(Arc::new(client)).connect("hub.example".try_into().unwrap(), near),
            );
            assert_eq!(accepted.is_ok(), role == wanted, "{role:?} at {wanted:?}");
        }
    }
}
