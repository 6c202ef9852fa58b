//! Tests of agent admission and the fleet index, from Spoke and Secret fixtures.

use std::{sync::Arc, time::SystemTime};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};
use spokegate_api::{
    AgentInfo,
    fixtures::{DAY, agent, cluster, reporting, seeded},
    spoke::{ENROLMENT_ANNOTATION, JOINED_ANNOTATION, REJOIN_ANNOTATION, Spoke},
};
use spokegate_k8s::ObjectMap;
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
use spokegate_types::{config::Capability, names::Role};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{
    admission::{Admission, AdmissionError},
    index::FleetIndex,
    parsed_spoke::ParsedSpoke,
};

struct Fixture {
    ca: FleetCa,
    spoke: Option<Spoke>,
    secrets: Vec<Secret>,
    key: PrivateKey,
}

pub(super) fn parse(spoke: Value) -> Arc<ParsedSpoke> {
    Arc::new(ParsedSpoke::read(serde_json::from_value(spoke).unwrap()).unwrap())
}

fn spoke(uid: &str) -> Option<Spoke> {
    let mut spoke = Spoke::new("edge", Default::default());
    spoke.metadata.uid = Some(uid.into());
    Some(spoke)
}

impl Fixture {
    fn new() -> Self {
        let key = PrivateKey::generate().unwrap();
        Self { ca: new_ca(), spoke: spoke("spoke"), secrets: Vec::new(), key }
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

    fn add_join_secret(&mut self, id: u8, now: SystemTime) -> IssuedCertificate {
        let bundle = bundle(&self.ca, id, now);
        self.secrets.push(join_secret(None, &cluster(), self.spoke.as_ref().unwrap(), &bundle));
        bundle.certificate
    }

    fn index(&self) -> FleetIndex {
        let mut index = FleetIndex::default();
        self.update(&mut index, &mut Default::default());
        index
    }

    fn update(&self, index: &mut FleetIndex, (spokes, secrets): &mut (ObjectMap<ParsedSpoke>, ObjectMap<HubSecret>)) {
        spokes.replace_all(self.spoke.iter().map(|spoke| (spoke.name_any(), parse(json!(spoke)))).collect());
        let read = |secret: &Secret| (secret.name_any(), Arc::new(HubSecret::read(secret.clone()).unwrap()));
        secrets.replace_all(self.secrets.iter().map(read).collect());
        index.update(&Default::default(), &Default::default(), spokes, secrets);
    }

    fn leaf(&self, role: Role) -> IssuedCertificate {
        sign(&self.ca, role, &self.key, SystemTime::now())
    }

    fn admit(&self, leaf: &IssuedCertificate) -> Result<TunnelScope, AdmissionError> {
        let identity =
            Admission::new(&self.ca, Arc::default()).identify(&self.index(), &[leaf.der().clone()], SystemTime::now());
        identity.map(|identity| identity.scope)
    }

    #[track_caller]
    fn assert_rejected(&self, leaf: &IssuedCertificate, cause: &str) {
        let error = self.admit(leaf).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn full_scope_requires_an_agent_certificate_with_the_active_enrolment_and_key() {
    let (hub, now) = (Fixture::enrolled(), SystemTime::now());
    assert_eq!(hub.admit(&hub.leaf(agent(1))), Ok(TunnelScope::Full));
    hub.assert_rejected(&hub.leaf(agent(2)), "made anew or joined again");
    hub.assert_rejected(&hub.leaf(Role::Agent("other".parse().unwrap(), [1; 16].into())), "there is no Spoke other");
    hub.assert_rejected(&sign(&hub.ca, agent(1), &PrivateKey::generate().unwrap(), now), "made anew or joined again");
    hub.assert_rejected(&sign(&new_ca(), agent(1), &hub.key, now), "not signed by a fleet CA");
    hub.assert_rejected(&sign(&hub.ca, agent(1), &hub.key, now - 2 * DAY), "expired at");
    hub.assert_rejected(&sign(&hub.ca, agent(1), &hub.key, now + DAY), "clocks is wrong");
    for role in [Role::HubData, Role::HubControl, Role::HubPeer] {
        hub.assert_rejected(&hub.leaf(role), "neither an agent's nor a join bundle's");
    }
}

#[test]
fn five_minutes_of_clock_skew_are_tolerated() {
    let (hub, skew) = (Fixture::enrolled(), std::time::Duration::from_secs(300));
    for signed in [SystemTime::now() + skew, SystemTime::now() - skew] {
        assert_eq!(hub.admit(&sign(&hub.ca, agent(1), &hub.key, signed)), Ok(TunnelScope::Full));
    }
}

#[test]
fn a_leaf_of_a_retired_ca_may_only_renew() {
    let mut hub = Fixture::enrolled();
    let (leaf, old) = (hub.leaf(agent(1)), std::mem::replace(&mut hub.ca, new_ca()).signer);
    let cross_certificate = old.cross_sign(hub.ca.signer.certificate(), SystemTime::now()).unwrap();
    hub.ca.retired.push(RetiredCa { certificate: old.certificate().clone(), cross_certificate });
    assert_eq!(hub.admit(&leaf), Ok(TunnelScope::Renewal));
}

#[test]
fn a_join_certificate_gets_join_scope_only_while_its_bundle_is_pending() {
    let (mut hub, now) = (Fixture::new(), SystemTime::now());
    let first = hub.add_join_secret(1, now);
    assert_eq!(hub.admit(&first), Ok(TunnelScope::Join));
    hub.assert_rejected(&bundle(&hub.ca, 1, now).certificate, "used or replaced");
    hub.spoke.as_mut().unwrap().annotations_mut().insert(REJOIN_ANNOTATION.into(), "again".into());
    hub.assert_rejected(&first, "used or replaced");
    let expired = hub.add_join_secret(2, now - 2 * DAY);
    hub.assert_rejected(&expired, "the join bundle expired at");

    let hub = Fixture::enrolled();
    hub.assert_rejected(&bundle(&hub.ca, 1, now).certificate, "has been used;");
}

#[test]
fn joining_by_key_requires_the_spec_key_and_changing_it_voids_the_enrolment() {
    let mut hub = Fixture::enrolled();
    let identity = |key: &PrivateKey| {
        key.self_signed(&LeafSpec::fleet(Role::Join(cluster(), key.public().id().parse().unwrap()), DAY)).unwrap()
    };
    let other = PrivateKey::generate().unwrap();
    hub.assert_rejected(&identity(&hub.key), "spec.agentPublicKey");
    hub.spoke.as_mut().unwrap().spec.agent_public_key = Some(hub.key.public().pem());
    assert_eq!(hub.admit(&identity(&hub.key)), Ok(TunnelScope::Join));
    assert_eq!(hub.admit(&hub.leaf(agent(1))), Ok(TunnelScope::Full));
    hub.assert_rejected(&identity(&other), "spec.agentPublicKey");
    hub.spoke.as_mut().unwrap().spec.agent_public_key = Some(other.public().pem());
    hub.assert_rejected(&hub.leaf(agent(1)), "has named another key");
}

#[test]
fn an_enrolment_is_adopted_by_a_restored_spoke_but_not_by_a_recreated_one() {
    let mut hub = Fixture::enrolled();
    let leaf = hub.leaf(agent(1));
    for successor in [None, spoke("new")] {
        hub.spoke = successor;
        assert!(hub.admit(&leaf).is_err() && hub.index().orphans.len() == 1);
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
        assert_eq!(hub.admit(&leaf).is_ok(), is_adopted, "{uid} {annotations:?}");
        let index = hub.index();
        assert!(index.orphans.is_empty() && index.entries["edge"].unadopted_enrolment().is_none() == is_adopted);
    }
    hub.spoke = None;
    assert!(hub.index().orphans.is_empty() && hub.index().had_ca());
}

proptest! {
    #![proptest_config(seeded(50))]

    /// In each step the spec has no key, the enrolled key or another, and `voided_at` may be persisted.
    #[test]
    fn changing_the_spec_key_voids_a_certificate_permanently(steps in vec((0..3usize, any::<bool>()), 1..6)) {
        let mut hub = Fixture::enrolled();
        let keys = [None, Some(hub.key.public().pem()), Some(PrivateKey::generate().unwrap().public().pem())];
        let (leaf, mut is_void) = (hub.leaf(agent(1)), false);
        let (mut index, mut caches) = Default::default();
        for (named, is_stored) in steps {
            hub.spoke.as_mut().unwrap().spec.agent_public_key.clone_from(&keys[named]);
            is_void |= named == 2;
            hub.update(&mut index, &mut caches);
            let admitted = Admission::new(&hub.ca, Arc::default()).identify(&index, &[leaf.der().clone()], SystemTime::now());
            prop_assert_eq!(admitted.is_err(), is_void);
            if is_stored && !index.summary.newly_void.is_empty() {
                hub.enrol(|enrolment| enrolment.voided_at = Some(SystemTime::now()));
                hub.secrets[0].metadata.resource_version = Some("2".into());
            }
        }
    }
}

#[test]
fn a_spoke_generation_older_than_the_enrolment_does_not_void_it() {
    let mut hub = Fixture::new();
    hub.enrol(|enrolment| enrolment.spoke_generation = Some(2));
    hub.spoke.as_mut().unwrap().spec.agent_public_key = Some(PrivateKey::generate().unwrap().public().pem());
    for (generation, is_void) in [(1, false), (3, true)] {
        hub.spoke.as_mut().unwrap().metadata.generation = Some(generation);
        assert_eq!(hub.index().entries["edge"].newly_void().is_some(), is_void);
    }
}

#[test]
fn the_filter_route_reflects_the_reported_agent_info() {
    let mut hub = Fixture::enrolled();
    let route = hub.index().entries["edge"].filter_route();
    assert_eq!((route.pass_through, route.capabilities.len(), route.unavailable), (None, 0, None));

    let mut route_with = |keys: &[u8]| {
        hub.enrol(|enrolment| enrolment.update_agent_info(reporting("a", keys), SystemTime::now()));
        hub.index().entries["edge"].filter_route()
    };
    let (before, rotated) = (route_with(&[1]), route_with(&[1, 2]));
    assert_eq!(before.capabilities, [Capability::BuiltInNames].into());
    assert_ne!(before.pass_through.unwrap().keys_digest, rotated.pass_through.unwrap().keys_digest);

    hub.enrol(|enrolment| enrolment.agent.release = 0);
    assert!(hub.index().entries["edge"].filter_route().unavailable.unwrap().contains("upgrade the agent"));
}

#[test]
fn only_an_agent_that_reports_the_capability_is_asked_to_compress() {
    let mut hub = Fixture::enrolled();
    assert!(!hub.index().entries["edge"].compresses(true));
    hub.enrol(|enrolment| enrolment.agent.capabilities = ["compression".into()].into());
    assert_eq!([true, false].map(|is_slow| hub.index().entries["edge"].compresses(is_slow)), [true, false]);
}

#[test]
fn the_first_uid_that_an_agent_reports_is_pinned() {
    let mut hub = Fixture::enrolled();
    let mut pin_after = |reports: Vec<AgentInfo>| {
        hub.enrol(|enrolment| {
            reports.into_iter().for_each(|info| enrolment.update_agent_info(info, SystemTime::now()))
        });
        hub.index().entries["edge"].tunnel_route().cluster_uid.map(|uid| uid.to_string())
    };
    let first_release = AgentInfo::default;
    assert_eq!(pin_after(vec![first_release()]), None);
    let reports = vec![first_release(), reporting("a", &[]), first_release(), reporting("b", &[])];
    assert_eq!(pin_after(reports), Some("a".into()));
}

#[test]
fn a_misconfigured_transport_is_not_replaced_by_another() {
    let mut hub = Fixture::enrolled();
    for (spec, cause) in [
        (r#"{"transport":"direct","direct":{"address":"no port"}}"#, "spec.direct.address"),
        (r#"{"transport":"konnectivity","konnectivity":{"address":"a:1","secretName":"absent"}}"#, "no Secret absent"),
    ] {
        hub.spoke.as_mut().unwrap().spec = serde_json::from_str(spec).unwrap();
        let entry = &hub.index().entries["edge"];
        assert_eq!(entry.tunnel_route().transport, Transport::Unusable);
        assert!(entry.filter_route().unavailable.unwrap().contains(cause));
    }
}

#[test]
fn a_damaged_enrolment_is_reported_and_kept() {
    let mut hub = Fixture::enrolled();
    hub.secrets[0].data.as_mut().unwrap().values_mut().for_each(|value| value.0.truncate(40));
    let index = hub.index();
    assert!(index.orphans.is_empty());
    assert!(index.entries["edge"].problem.as_ref().unwrap().contains("spokegate-enrolment.edge: it is damaged"));
}

#[tokio::test]
async fn a_verifier_for_one_hub_role_rejects_every_other_fleet_role() {
    let hub = Fixture::new();
    let identity = |role| TlsIdentity::new([&hub.leaf(role)], &hub.key).unwrap();
    for wanted in [Role::HubControl, Role::HubPeer] {
        for role in [Role::HubData, Role::HubControl, Role::HubPeer, agent(1), Role::Join(cluster(), [1; 16].into())] {
            let verifier = PeerVerifier::hub(wanted.clone(), TrustRoots::new(&hub.ca.trust()), "");
            let server = identity(agent(2)).server_config(verifier).unwrap();
            let client = identity(role.clone()).client_config(PeerVerifier::from_fn(|_| Ok(()))).unwrap();
            let (near, far) = tokio::io::duplex(1 << 16);
            let (accepted, _connected) = tokio::join!(
                TlsAcceptor::from(Arc::new(server)).accept(far),
                TlsConnector::from(Arc::new(client)).connect("hub.example".try_into().unwrap(), near),
            );
            assert_eq!(accepted.is_ok(), role == wanted, "{role:?} at {wanted:?}");
        }
    }
}
