//! Tasks that are cancelled together.

use futures::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{spawn::spawn_isolated, watchdog::WATCHDOG};

/// Each method is like the function of its name, and the task also ends when the group is stopped.
#[derive(Clone, Default)]
pub struct TaskGroup(CancellationToken);

impl TaskGroup {
    pub fn spawn(&self, name: &'static str, task: impl Future + Send + 'static) {
        self.spawn_isolated(WATCHDOG.run_endless(name, Box::pin(task)));
    }

    pub fn spawn_finite(&self, name: &'static str, task: impl Future + Send + 'static) {
        self.spawn_isolated(WATCHDOG.run_finite(name, Box::pin(task)).map(drop));
    }

    pub fn spawn_isolated(&self, task: impl Future<Output = ()> + Send + 'static) {
        // One child token per task, or every poll of every stream would take the same lock.
        spawn_isolated(self.0.child_token().run_until_cancelled_owned(Box::pin(task)));
    }

    pub fn stop(&self) {
        self.0.cancel();
    }

    pub fn stop_on_drop(&self) -> DropGuard {
        self.0.clone().drop_guard()
    }
}
