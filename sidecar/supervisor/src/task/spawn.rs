//! Starts each kind of task.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::watchdog::{OnStall, WATCHDOG, Watchdog};
use crate::Backoff;

/// An object that causes a panic causes it again, until someone changes it.
const MIN_RESTART_DELAY: Duration = Duration::from_secs(1);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(60);

/// Starts a task that must never end, unless it is aborted.
pub fn spawn(name: &'static str, task: impl Future + Send + 'static) -> JoinHandle<()> {
    spawn_unsupervised(WATCHDOG.run_endless(name, Box::pin(task)))
}

/// Starts a task that may end, but must not panic or hang.
pub fn spawn_finite(name: &'static str, task: impl Future + Send + 'static) -> JoinHandle<()> {
    spawn_unsupervised(WATCHDOG.run_finite(name, Box::pin(task)).map(drop))
}

/// Starts the task of one cluster or Service, whose failure must not affect the others. If it panics or stalls, `task`
/// makes a new one.
pub fn spawn_restarting<F: Future + Send + 'static>(
    name: &'static str,
    task: impl FnMut() -> F + Send + 'static,
) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(spawn_unsupervised(WATCHDOG.run_restarting(name, task)))
}

/// Starts the task of one connection or request. A panic is counted, and affects nothing else.
pub fn spawn_isolated<F: Future<Output: Send> + Send + 'static>(task: F) -> JoinHandle<F::Output> {
    spawn_unsupervised(AssertUnwindSafe(task).catch_unwind().map(|result| {
        result.unwrap_or_else(|panic| {
            WATCHDOG.count("panic");
            std::panic::resume_unwind(panic)
        })
    }))
}

/// Watches a future that is no task of its own for hangs.
pub async fn supervise<F: Future>(name: &'static str, task: F) -> F::Output {
    WATCHDOG.register(name, OnStall::FailLiveness).track(Box::pin(task)).await
}

#[expect(clippy::disallowed_methods, reason = "the callers supervise the task")]
fn spawn_unsupervised<F: Future<Output: Send> + Send + 'static>(task: F) -> JoinHandle<F::Output> {
    tokio::spawn(task)
}

impl Watchdog {
    pub(super) async fn run_endless(&self, name: &'static str, task: impl Future) {
        if self.run_finite(name, task).await.is_some() {
            self.count("exit");
            self.report_death(format!("the sidecar's task {name:?} has ended"));
        }
    }

    /// `None` if the task panicked. The panic's own message is in the log only, since it may quote any input.
    pub(super) async fn run_finite(&self, name: &'static str, task: impl Future) -> Option<()> {
        let task = self.register(name, OnStall::FailLiveness).track(task);
        if AssertUnwindSafe(task).catch_unwind().await.is_ok() {
            return Some(());
        }
        self.count("panic");
        self.report_death(format!("the sidecar's task {name:?} has panicked"));
        None
    }

    pub(super) async fn run_restarting<F: Future>(&self, name: &'static str, mut task: impl FnMut() -> F) {
        let mut backoff = Backoff::new(MIN_RESTART_DELAY, MAX_RESTART_DELAY);
        loop {
            let progress = self.register(name, OnStall::Restart);
            let attempt = AssertUnwindSafe(progress.clone().track(Box::pin(task()))).catch_unwind();
            let kind = tokio::select! {
                result = attempt => if result.is_ok() { return } else { "panic" },
                () = progress.restart.notified() => "hang",
            };
            drop(progress);
            self.count(kind);
            tracing::error!("restarting the sidecar's task {name:?} after a {kind}");
            Box::pin(backoff.wait()).await;
        }
    }
}
