//! Fuzz targets for each parser of ours. An input that once broke one stays here as a seed.

#![cfg(any(test, feature = "libfuzzer"))]

mod filter;
mod fleet_query;
mod recorder;
mod sidecar;

pub struct Target {
    pub name: &'static str,
    /// Panics if an invariant is violated. Returns whether the parser accepted the input.
    pub run: fn(&[u8]) -> bool,
    /// The first is valid.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: &[Target] = &[
    filter::PATH,
    filter::CREDENTIAL,
    filter::IDENTITY,
    filter::RESPONSE,
    sidecar::IDENTIFIERS,
    sidecar::ALLOWLIST,
    sidecar::PEM,
    sidecar::HANDSHAKE,
    sidecar::CONTROL,
    fleet_query::REQUEST,
    fleet_query::TOKENS,
    fleet_query::ANSWER,
    fleet_query::DISCOVERY,
    recorder::WEBSOCKET,
    recorder::SPDY,
];

fn bytes(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

#[test]
fn each_target_accepts_its_first_seed_and_no_truncated_seed_panics() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!((target.run)(&seeds[0]), "{}", target.name);
        for seed in &seeds {
            (0..=seed.len()).for_each(|end| _ = (target.run)(&seed[..end]));
        }
    }
}
