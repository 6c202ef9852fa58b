//! What a task records about its own progress, for the watchdog to read.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use tokio::sync::Notify;

tokio::task_local! {
    static CURRENT: Arc<Progress>;
}

#[derive(Default)]
pub(super) struct Progress {
    pub name: &'static str,
    /// Incremented before and after each poll, so it is odd during one.
    polls: AtomicU32,
    /// The `idle` futures that the task is waiting in.
    idle_waits: AtomicU32,
    is_reconcile_loop: AtomicBool,
    /// Tells a restarting task that it hangs.
    pub restart: Notify,
}

/// Equal samples mean that the task has made no progress between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sample {
    Idle,
    Running(u32),
    Awaiting(u32),
}

impl Progress {
    pub fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn sample(&self) -> Sample {
        match self.polls.load(Relaxed) {
            polls if polls % 2 == 1 => Sample::Running(polls),
            polls if self.is_reconcile_loop.load(Relaxed) && self.idle_waits.load(Relaxed) == 0 => {
                Sample::Awaiting(polls)
            }
            _ => Sample::Idle,
        }
    }

    pub async fn track<F: Future>(self: Arc<Self>, task: F) -> F::Output {
        #[cfg(debug_assertions)]
        let task = super::fault::inject(self.name, task);
        let mut task = pin!(CURRENT.scope(self.clone(), task));
        poll_fn(|context| {
            self.polls.fetch_add(1, Relaxed);
            let poll = task.as_mut().poll(context);
            self.polls.fetch_add(1, Relaxed);
            poll
        })
        .await
    }
}

/// Marks a wait that may rightly last for any time, such as for input, for a timer or in a queue.
pub fn idle<F: Future>(wait: F) -> Idle<F> {
    Idle { wait, guard: None }
}

pin_project_lite::pin_project! {
    pub struct Idle<F> {
        #[pin]
        wait: F,
        guard: Option<IdleGuard>,
    }
}

impl<F: Future> Future for Idle<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let poll = this.wait.poll(context);
        if poll.is_ready() {
            *this.guard = None;
        } else if this.guard.is_none() {
            *this.guard = CURRENT.try_with(IdleGuard::new).ok();
        }
        poll
    }
}

/// From now on, the current task must make progress whenever it is not idle.
pub(crate) fn expect_progress() {
    let _ = CURRENT.try_with(|progress| progress.is_reconcile_loop.store(true, Relaxed));
}

struct IdleGuard(Arc<Progress>);

impl IdleGuard {
    fn new(progress: &Arc<Progress>) -> Self {
        progress.idle_waits.fetch_add(1, Relaxed);
        Self(progress.clone())
    }
}

impl Drop for IdleGuard {
    fn drop(&mut self) {
        self.0.idle_waits.fetch_sub(1, Relaxed);
    }
}
