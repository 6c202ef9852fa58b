//! The short and the long form, and the random seed.

use std::{env, fmt::Debug};

use rand::{SeedableRng, rngs::StdRng};

pub fn is_long() -> bool {
    env::var("FAULTS").is_ok_and(|mode| mode == "long")
}

pub fn sized<T>(short: T, long: T) -> T {
    if is_long() { long } else { short }
}

pub fn random() -> StdRng {
    let seed = env::var("FAULTS_SEED").ok().filter(|seed| !seed.is_empty());
    StdRng::seed_from_u64(seed.map_or(1, |seed| seed.parse().expect("FAULTS_SEED is a whole number")))
}

/// A figure that depends on the machine, so only the long form enforces its limit.
pub fn check_limit<T: Debug + PartialOrd>(what: &str, measured: T, limit: T) {
    println!("{what}: {measured:.2?} (limit {limit:.2?})");
    assert!(!is_long() || measured <= limit, "{what}: {measured:.2?} is over {limit:.2?}");
}
