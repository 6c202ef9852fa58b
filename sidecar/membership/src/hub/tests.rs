//! Who is admitted, given Spokes and Secrets as the API server would hold them.

use std::{sync::Arc, time::SystemTime};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use spokegate_pki::issue::{Certificate, Key, Leaf};
use spokegate_policy::names::Role;
use spokegate_tunnel::Grant;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{
    admission::Admission,
    records::{Enrolment, Record, enrolment_secret, join_secret},
    roster::Roster,
};
use crate::{
    fixtures::{DAY, agent, bundle, cluster, new_ca, sign},
    fleet_ca::{FleetCa, Retired},
    spoke::{REJOIN_ANNOTATION, Spoke},
    tls::{Peer, Roots, Shown},
};

struct Hub {
    ca: FleetCa,
    spoke: Option<Spoke>,
    secrets: Vec<Secret>,
    key: Key,
}

fn spoke(uid: &str) -> Option<Spoke> {
    let mut spoke = Spoke::new("edge", Default::default());
    spoke.metadata.uid = Some(uid.into());
    Some(spoke)
}

impl Hub {
    fn new() -> Self {
        Self { ca: new_ca(), spoke: spoke("spoke"), secrets: Vec::new(), key: Key::generate().unwrap() }
    }

    fn enrolled() -> Self {
        let mut hub = Self::new();
        let enrolment = Enrolment {
            id: [1; 16].into(),
            key: hub.key.public(),
            origin: hub.ca.origin.clone(),
            request: None,
            spoke_uid: "spoke".into(),
            secret_uid: Some("secret".into()),
        };
        hub.secrets.push(enrolment_secret(None, &cluster(), &enrolment));
        hub.secrets[0].metadata.uid = Some("secret".into());
        hub
    }

    fn invite(&mut self, id: u8, now: SystemTime) -> Certificate {
        let bundle = bundle(&self.ca, id, now);
        self.secrets.push(join_secret(None, &cluster(), self.spoke.as_ref().unwrap(), &bundle));
        bundle.certificate
    }

    fn roster(&self) -> Roster {
        let spokes = self.spoke.iter().map(|spoke| (spoke.name_any(), Arc::new(spoke.clone()))).collect();
        let secrets =
            self.secrets.iter().map(|it| (it.name_any(), Arc::new(Record::read(it.clone()).unwrap()))).collect();
        Roster::derive(&Default::default(), &Default::default(), &spokes, &secrets)
    }

    fn leaf(&self, role: Role) -> Certificate {
        sign(&self.ca, role, &self.key, SystemTime::now())
    }

    fn admits(&self, leaf: &Certificate) -> Result<Grant, String> {
        let identity = Admission::new(&self.ca).identify(&self.roster(), &[leaf.der().clone()], SystemTime::now());
        identity.map(|identity| identity.grant)
    }

    #[track_caller]
    fn refuses(&self, leaf: &Certificate, cause: &str) {
        let why = self.admits(leaf).unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
}

#[test]
fn only_an_agents_certificate_of_todays_enrolment_and_key_carries_traffic() {
    let (hub, now) = (Hub::enrolled(), SystemTime::now());
    assert_eq!(hub.admits(&hub.leaf(agent(1))), Ok(Grant::Full));
    hub.refuses(&hub.leaf(agent(2)), "made anew or joined again");
    hub.refuses(&hub.leaf(Role::Agent("other".parse().unwrap(), [1; 16].into())), "there is no Spoke other");
    hub.refuses(&sign(&hub.ca, agent(1), &Key::generate().unwrap(), now), "made anew or joined again");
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
        assert_eq!(hub.admits(&sign(&hub.ca, agent(1), &hub.key, signed)), Ok(Grant::Full));
    }
}

#[test]
fn a_leaf_of_a_retired_ca_may_only_renew() {
    let mut hub = Hub::enrolled();
    let (leaf, old) = (hub.leaf(agent(1)), std::mem::replace(&mut hub.ca, new_ca()).signer);
    let link = old.cross_sign(hub.ca.signer.certificate(), SystemTime::now()).unwrap();
    hub.ca.retired.push(Retired { certificate: old.certificate().clone(), link });
    assert_eq!(hub.admits(&leaf), Ok(Grant::Renewal));
}

#[test]
fn a_join_certificate_only_joins_and_only_while_its_bundle_is_open() {
    let (mut hub, now) = (Hub::new(), SystemTime::now());
    let first = hub.invite(1, now);
    assert_eq!(hub.admits(&first), Ok(Grant::Join));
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
    let shown = |key: &Key| {
        key.self_signed(&Leaf::fleet(Role::Join(cluster(), key.public().id().parse().unwrap()), DAY)).unwrap()
    };
    let other = Key::generate().unwrap();
    hub.refuses(&shown(&hub.key), "spec.agentPublicKey");
    hub.spoke.as_mut().unwrap().spec.agent_public_key = Some(hub.key.public().pem());
    assert_eq!((hub.admits(&shown(&hub.key)), hub.admits(&hub.leaf(agent(1)))), (Ok(Grant::Join), Ok(Grant::Full)));
    hub.refuses(&shown(&other), "spec.agentPublicKey");
    hub.spoke.as_mut().unwrap().spec.agent_public_key = Some(other.public().pem());
    hub.refuses(&hub.leaf(agent(1)), "joined again");
}

#[test]
fn an_enrolment_passes_to_a_restored_spoke_and_not_to_a_new_one() {
    let mut hub = Hub::enrolled();
    let leaf = hub.leaf(agent(1));
    for successor in [None, spoke("new")] {
        hub.spoke = successor;
        assert!(hub.admits(&leaf).is_err() && hub.roster().left_over.len() == 1);
    }
    hub.secrets[0].metadata.uid = Some("restored".into());
    assert_eq!(hub.admits(&leaf), Ok(Grant::Full));
    hub.spoke = None;
    assert!(hub.roster().left_over.is_empty() && hub.roster().has_history);
}

#[test]
fn a_damaged_enrolment_is_reported_and_kept() {
    let mut hub = Hub::enrolled();
    hub.secrets[0].data.as_mut().unwrap().values_mut().for_each(|value| value.0.truncate(40));
    let roster = hub.roster();
    assert!(roster.left_over.is_empty());
    assert!(roster.members["edge"].problem.as_ref().unwrap().contains("spokegate-enrolment.edge: it is damaged"));
}

#[tokio::test]
async fn a_listener_for_one_hub_role_takes_no_other_certificate_of_the_fleet() {
    let hub = Hub::new();
    let shown = |role| Shown::new([&hub.leaf(role)], &hub.key).unwrap();
    for wanted in [Role::HubControl, Role::HubPeer] {
        for role in [Role::HubData, Role::HubControl, Role::HubPeer, agent(1), Role::Join(cluster(), [1; 16].into())] {
            let server = shown(agent(2)).server(Peer::hub(wanted.clone(), Roots::new(&hub.ca.trust()), "")).unwrap();
            let client = shown(role.clone()).client(Peer::judged_by(|_| Ok(()))).unwrap();
            let (near, far) = tokio::io::duplex(1 << 16);
            let (accepted, _connected) = tokio::join!(
                TlsAcceptor::from(Arc::new(server)).accept(far),
                TlsConnector::from(Arc::new(client)).connect("hub.example".try_into().unwrap(), near),
            );
            assert_eq!(accepted.is_ok(), role == wanted, "{role:?} at {wanted:?}");
        }
    }
}
