//! Whether this replica may act as the leader now.

use std::{
    future::poll_fn,
    task::Poll,
    time::{Duration, SystemTime},
};

use spokegate_supervisor::idle;
use tokio::{sync::watch, time::Instant};

/// Shorter than the Lease's duration, by a margin for requests in flight.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// When a term ends, unless the Lease is renewed again.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    monotonic: Instant,
    /// The monotonic clock stands still while the machine is suspended.
    wall: SystemTime,
}

impl Deadline {
    /// To be called before the renewal is sent.
    pub fn from_now() -> Self {
        Self { monotonic: Instant::now() + RENEW_DEADLINE, wall: SystemTime::now() + RENEW_DEADLINE }
    }

    fn has_passed(&self) -> bool {
        Instant::now() >= self.monotonic || SystemTime::now() >= self.wall
    }
}

/// A term is one unbroken hold of the Lease.
#[derive(Default)]
struct Term {
    number: u64,
    deadline: Option<Deadline>,
    /// The caches hold all that an earlier leader can have seen.
    is_synced: bool,
}

impl Term {
    fn is_held(&self) -> bool {
        self.deadline.is_some_and(|deadline| !deadline.has_passed())
    }

    fn acting(&self) -> Option<u64> {
        (self.is_synced && self.is_held()).then_some(self.number)
    }
}

/// The default is a replica that does not lead.
#[derive(Clone, Default)]
pub struct Leadership(watch::Sender<Term>);

impl Leadership {
    /// Runs `work` anew in each of this replica's terms, and drops it when the term ends. Returns if `work` does.
    pub async fn while_leading<F: Future>(self, mut work: impl FnMut() -> F) {
        let mut term = self.0.subscribe();
        loop {
            let Some(number) = idle(term.wait_for(|it| it.acting().is_some())).await.ok().map(|it| it.number) else {
                return;
            };
            let work = self.fence(work());
            tokio::select! {
                _ = term.wait_for(|it| it.acting() != Some(number)) => {}
                _ = work => return,
            }
        }
    }

    /// Polls `work` only during the current term. A task that `while_leading` work spawns needs this: after a freeze of
    /// the process, it could run before the timer that aborts it.
    pub fn fence<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let (term, number, mut work) = (self.0.clone(), self.0.borrow().acting(), Box::pin(work));
        poll_fn(move |context| {
            let may_act = number.is_some() && term.borrow().acting() == number;
            if may_act { work.as_mut().poll(context) } else { Poll::Pending }
        })
    }

    pub(crate) fn begin(&self, deadline: Deadline) {
        self.0.send_modify(|term| *term = Term { number: term.number + 1, deadline: Some(deadline), is_synced: false });
    }

    pub(crate) fn set_synced(&self) {
        self.0.send_modify(|term| term.is_synced = true);
    }

    /// Returns whether the term goes on. One that has expired is never revived.
    pub(crate) fn extend(&self, deadline: Deadline) -> bool {
        self.0.send_if_modified(|term| term.is_held() && term.deadline.replace(deadline).is_some())
    }

    pub(crate) fn end(&self) {
        self.0.send_modify(|term| term.deadline = None);
    }

    pub(crate) async fn expired(&self) {
        let deadline = || self.0.borrow().deadline.filter(|deadline| !deadline.has_passed());
        while let Some(deadline) = deadline() {
            tokio::time::sleep_until(deadline.monotonic).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::ready};
    use tokio::time::advance;

    use super::*;

    fn leading() -> Leadership {
        let leadership = Leadership::default();
        leadership.begin(Deadline::from_now());
        leadership.set_synced();
        leadership
    }

    fn may_act(leadership: &Leadership) -> bool {
        leadership.fence(ready(())).now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_acts_only_once_it_has_synced() {
        let leadership = Leadership::default();
        assert!(!may_act(&leadership));
        leadership.begin(Deadline::from_now());
        assert!(!may_act(&leadership));
        leadership.set_synced();
        assert!(may_act(&leadership));
    }

    #[tokio::test(start_paused = true)]
    async fn the_deadline_counts_from_before_the_renewal_was_sent() {
        let (leadership, sent) = (leading(), Deadline::from_now());
        advance(RENEW_DEADLINE - Duration::from_secs(1)).await;
        assert!(leadership.extend(sent) && may_act(&leadership));
        advance(Duration::from_secs(1)).await;
        assert!(!may_act(&leadership));
    }

    #[tokio::test(start_paused = true)]
    async fn work_does_not_resume_after_a_freeze_or_in_a_later_term() {
        let leadership = leading();
        let mut work = leadership.fence(ready(()));
        advance(RENEW_DEADLINE).await;
        assert!(!leadership.extend(Deadline::from_now()));
        assert_eq!((&mut work).now_or_never(), None);
        leadership.begin(Deadline::from_now());
        leadership.set_synced();
        assert!(may_act(&leadership));
        assert_eq!(work.now_or_never(), None);
    }
}
