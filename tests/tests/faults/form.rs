//! The short and the long form, and the seed.

use std::{env, fmt::Debug};

use rand::{SeedableRng, rngs::StdRng};

pub fn is_long() -> bool {
    env::var("FAULTS").is_ok_and(|form| form == "long")
}

pub fn sized<T>(short: T, long: T) -> T {
    if is_long() { long } else { short }
}

pub fn random() -> StdRng {
    let seed = env::var("FAULTS_SEED").ok().filter(|seed| !seed.is_empty());
    StdRng::seed_from_u64(seed.map_or(1, |seed| seed.parse().expect("FAULTS_SEED is a whole number")))
}

/// A figure that depends on the machine, so only the long form holds it against its limit.
pub fn at_most<T: Debug + PartialOrd>(what: &str, measured: T, limit: T) {
    println!("{what}: {measured:.2?} (limit {limit:.2?})");
    assert!(!is_long() || measured <= limit, "{what}: {measured:.2?} is over {limit:.2?}");
}
