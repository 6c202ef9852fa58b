//! Runs the target that `FUZZ_TARGET` names under libFuzzer. `make fuzz` builds and starts it.
#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use spokegate_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

/// The last argument is the folder of the corpus.
fn sow() {
    let Some(corpus) = env::args().next_back().filter(|last| Path::new(last).is_dir()) else { return };
    for (index, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(format!("{corpus}/seed-{index}"), seed).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.run)(input);
});
