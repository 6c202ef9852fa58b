//! Runs the target that `FUZZ_TARGET` names under libFuzzer. `make fuzz` builds and starts it.
#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use spokegate_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

/// Writes the seeds to the corpus directory, which is the last argument.
fn write_seeds() {
    let Some(corpus) = env::args().next_back().filter(|last| Path::new(last).is_dir()) else { return };
    for (index, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(format!("{corpus}/seed-{index}"), seed).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
