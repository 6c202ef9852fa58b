//! Names, times, proptest seeds and `AgentInfo` values for the unit tests of this crate and its dependents.

use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use proptest::test_runner::{Config, RngSeed};
use spokegate_types::{
    config::Capability,
    names::{ClusterName, Role},
};

use crate::{
    agent_info::{AgentInfo, ReportedPassThrough},
    signing_key::SigningKey,
};

pub const DAY: Duration = Duration::from_secs(86_400);

pub fn day(number: u32) -> SystemTime {
    SystemTime::UNIX_EPOCH + DAY * (20_000 + number)
}

pub fn seeded(cases: u32) -> Config {
    seeded_with(1, cases)
}

pub fn seeded_with(seed: u64, cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_global_rejects: 50_000,
        ..Config::default()
    }
}

pub fn cluster() -> ClusterName {
    "edge".parse().unwrap()
}

pub fn agent(id: u8) -> Role {
    Role::Agent(cluster(), [id; 16].into())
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
