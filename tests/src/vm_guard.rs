//! Fails a test in which the wasm VM of any pod's Envoy failed.
//!
//! Envoy reloads a VM that traps, so a test could pass in spite of it. The evidence is Envoy's log,
//! which unlike its `vm_reload` counters is written at once, and outlasts a restart.

use std::{
    io::{Write, stderr},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    thread,
};

use anyhow::{Result, bail};

/// What Envoy logs for a trap, for a module that does not load or start, and for a panic in the filter.
const FAILURES: [&str; 4] = ["Function: ", "Uncaught RuntimeError", "Wasm VM failed", "panicked at"];

/// Those of every sandbox that is in use.
static ALL: Mutex<Vec<Weak<EnvoyLogs>>> = Mutex::new(Vec::new());

/// The log files of one sandbox's pods.
#[derive(Default)]
pub(crate) struct EnvoyLogs(Mutex<Vec<PathBuf>>);

impl EnvoyLogs {
    pub fn new() -> Arc<Self> {
        let logs = Arc::default();
        ALL.lock().unwrap().push(Arc::downgrade(&logs));
        logs
    }

    pub fn add(&self, log: PathBuf) {
        self.0.lock().unwrap().push(log);
    }

    pub fn check(&self) -> Result<()> {
        self.0.lock().unwrap().iter().try_for_each(|log| check_log(log))
    }
}

fn check_log(path: &Path) -> Result<()> {
    // A pod that never started has no log.
    let bytes = std::fs::read(path).unwrap_or_default();
    match String::from_utf8_lossy(&bytes).lines().find(|line| FAILURES.iter().any(|text| line.contains(text))) {
        Some(line) => bail!("the wasm VM failed. {} says: {line}", path.display()),
        None => Ok(()),
    }
}

/// Panics when its fleet is dropped, if a VM has failed.
pub(crate) struct FleetGuard(pub Arc<EnvoyLogs>);

impl Drop for FleetGuard {
    fn drop(&mut self) {
        match self.0.check() {
            Ok(()) => {}
            Err(error) if thread::panicking() => eprintln!("{error}"),
            Err(error) => panic!("{error}"),
        }
    }
}

/// Checks every fleet when the calling test ends. This is for shared fleets, which are never dropped.
pub(crate) fn check_at_end_of_test() {
    let guard = TestGuard(thread::current().name().unwrap_or_default().into());
    // The test's runtime drops its tasks before the test's result is reported.
    tokio::spawn(async move {
        let _guard = guard;
        std::future::pending::<()>().await;
    });
}

/// Holds the test's name.
struct TestGuard(String);

impl Drop for TestGuard {
    fn drop(&mut self) {
        let all: Vec<_> = ALL.lock().unwrap().iter().filter_map(Weak::upgrade).collect();
        if let Err(error) = all.iter().try_for_each(|logs| logs.check()) {
            // tokio would swallow a panic, and libtest what `eprintln!` writes.
            let _ = writeln!(stderr(), "\ntest {} FAILED: {error}", self.0);
            std::process::exit(101);
        }
    }
}
