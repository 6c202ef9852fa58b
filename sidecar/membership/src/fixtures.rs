//! Certificates and settings for the unit tests.

use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use proptest::test_runner::{Config, RngSeed};
use spokegate_pki::issue::{Authority, Certificate, Key, Leaf};
use spokegate_policy::{
    config::Capability,
    names::{ClusterName, Role},
};

use crate::{
    agent_info::{AgentInfo, ReportedPassThrough},
    fleet_ca::FleetCa,
    join_bundle::JoinBundle,
    signing_key::SigningKey,
};

pub const DAY: Duration = Duration::from_secs(86_400);

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn cluster() -> ClusterName {
    "edge".parse().unwrap()
}

pub fn agent(id: u8) -> Role {
    Role::Agent(cluster(), [id; 16].into())
}

pub fn new_ca() -> FleetCa {
    let signer = Authority::generate("test", SystemTime::now() - 10 * DAY, 1000 * DAY).unwrap();
    FleetCa::new(signer)
}

/// Good for a day from `now`.
pub fn sign(ca: &FleetCa, role: Role, key: &Key, now: SystemTime) -> Certificate {
    ca.signer.issue(&Leaf::fleet(role, DAY), &key.public(), now).unwrap()
}

pub fn bundle(ca: &FleetCa, id: u8, now: SystemTime) -> JoinBundle {
    let key = Key::generate().unwrap();
    let certificate = sign(ca, Role::Join(cluster(), [id; 16].into()), &key, now);
    JoinBundle { addresses: vec!["hub.example:8091".parse().unwrap()], trust: ca.trust(), certificate, key }
}

pub fn signing_key(number: u8) -> SigningKey {
    let x = BASE64_URL_SAFE_NO_PAD.encode([number; 32]);
    serde_json::from_value(serde_json::json!({"kty": "EC", "kid": "k", "crv": "P-256", "x": x, "y": x})).unwrap()
}

/// An agent in the cluster `uid` that allows `default/*`.
pub fn reporting(uid: &str, keys: &[u8]) -> AgentInfo {
    let keys = keys.iter().copied().map(signing_key).collect();
    let reported = ReportedPassThrough { service_accounts: vec!["default/*".into()], keys, ..Default::default() };
    AgentInfo::new(uid.parse().unwrap(), &[Capability::BuiltInNames], Some(reported))
}
