//! Finds the tasks that hang, and publishes them with those that have died. It has a thread of its own, since a
//! blocking call can stop the runtime.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak},
    thread,
    time::Duration,
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use tokio::sync::watch;

use super::progress::{Progress, Sample};
use crate::{Readiness, publish};

const TICK: Duration = Duration::from_secs(1);
/// Counted in ticks and not by the clock, so that the time for which the whole process was stopped does not count.
pub(super) const HANG_TICKS: u32 = 30;
/// One cluster's task also waits for its agent, which may be slow.
pub(super) const RESTART_TICKS: u32 = 120;

pub(super) static WATCHDOG: LazyLock<Watchdog> = LazyLock::new(|| {
    let run = || {
        loop {
            thread::sleep(TICK);
            WATCHDOG.tick();
        }
    };
    thread::Builder::new().name("watchdog".into()).spawn(run).expect("the process can start a thread");
    Watchdog::new()
});

/// `Err` names each task that has died or hangs. A death is final, and a hang lasts until the task makes progress.
pub fn liveness() -> Readiness {
    WATCHDOG.liveness.subscribe()
}

/// For a failure that only a restart of the sidecar repairs.
pub fn fail_liveness(reason: String) {
    WATCHDOG.report_death(reason);
}

pub fn register_metrics(registry: &mut Registry) {
    registry.register("task_failures", "Tasks of the sidecar that failed, by `kind`", WATCHDOG.failures.clone());
}

/// What to do about a task that awaits something for too long. A blocked thread can only be freed by a new process.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnStall {
    FailLiveness,
    Restart,
}

struct Entry {
    on_stall: OnStall,
    progress: Weak<Progress>,
    last: Sample,
    /// For how many ticks `last` has not changed.
    ticks: u32,
}

#[derive(Default)]
struct Tasks {
    running: Vec<Entry>,
    dead: BTreeSet<String>,
    hung: BTreeSet<String>,
}

pub(super) struct Watchdog {
    tasks: Mutex<Tasks>,
    pub liveness: watch::Sender<Result<(), String>>,
    failures: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Watchdog {
    pub fn new() -> Self {
        let watchdog =
            Self { tasks: Mutex::default(), liveness: watch::Sender::new(Ok(())), failures: Family::default() };
        // A series that starts at 1 shows no increase.
        for kind in ["panic", "exit", "hang"] {
            drop(watchdog.failures.get_or_create(&[("kind", kind)]));
        }
        watchdog
    }

    /// The task is watched until the result is dropped.
    pub fn register(&self, name: &'static str, on_stall: OnStall) -> Arc<Progress> {
        let progress = Arc::new(Progress::new(name));
        let entry = Entry { on_stall, progress: Arc::downgrade(&progress), last: Sample::Idle, ticks: 0 };
        self.tasks().running.push(entry);
        progress
    }

    pub fn count(&self, kind: &'static str) {
        self.failures.get_or_create(&[("kind", kind)]).inc();
    }

    pub fn report_death(&self, message: String) {
        let mut tasks = self.tasks();
        tasks.dead.insert(message);
        self.publish(tasks);
    }

    pub fn tick(&self) {
        let (mut tasks, mut hung) = (self.tasks(), BTreeSet::new());
        tasks.running.retain_mut(|entry| {
            let Some(progress) = entry.progress.upgrade() else { return false };
            let sample = progress.sample();
            entry.ticks = if sample == entry.last { entry.ticks.saturating_add(1) } else { 0 };
            entry.last = sample;
            let symptom = match sample {
                Sample::Idle => return true,
                Sample::Awaiting(_) if entry.on_stall == OnStall::Restart => {
                    if entry.ticks == RESTART_TICKS {
                        progress.restart.notify_one();
                    }
                    return true;
                }
                Sample::Awaiting(_) => "has work and makes no progress",
                Sample::Running(_) => "blocks its thread",
            };
            if entry.ticks == HANG_TICKS {
                self.count("hang");
            }
            if entry.ticks >= HANG_TICKS {
                hung.insert(format!("the sidecar's task {:?} {symptom}", progress.name));
            }
            true
        });
        tasks.hung = hung;
        self.publish(tasks);
    }

    fn publish(&self, tasks: MutexGuard<'_, Tasks>) {
        let failures: Vec<&str> = tasks.dead.iter().chain(&tasks.hung).map(String::as_str).collect();
        let liveness = if failures.is_empty() { Ok(()) } else { Err(failures.join("; ")) };
        let is_new = publish(&self.liveness, liveness.clone());
        // The task may hang in a write to the log, so that comes last.
        drop(tasks);
        match liveness {
            Err(failures) if is_new => tracing::error!("{failures}; /healthz fails, so that the sidecar is restarted"),
            Ok(()) if is_new => tracing::info!("every task makes progress again"),
            _ => {}
        }
    }

    fn tasks(&self) -> MutexGuard<'_, Tasks> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
