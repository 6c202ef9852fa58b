//! Bounds the reads of one kind that run at once, on the replica and for each caller.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::{clusters::GatewayError, per_caller::PerCaller, reply::error};

/// Long enough for a burst of short reads to take turns.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub struct Slots {
    /// For the message.
    what: &'static str,
    per_replica: usize,
    per_caller: usize,
    all: Arc<Semaphore>,
    callers: PerCaller<String, Semaphore>,
}

/// Each part is released on drop.
pub struct Slot {
    pub of_caller: OwnedSemaphorePermit,
    _of_replica: OwnedSemaphorePermit,
}

impl Slots {
    pub fn new(what: &'static str, per_replica: usize, per_caller: usize) -> Self {
        Self { what, per_replica, per_caller, all: Arc::new(Semaphore::new(per_replica)), callers: PerCaller::new() }
    }

    /// The caller's part comes before `authorize`, which asks for reviews. The replica's comes after it, so that a caller
    /// with no right keeps nobody else waiting.
    pub async fn acquire<T>(
        &self,
        user: &str,
        authorize: impl Future<Output = Result<T, GatewayError>>,
    ) -> Result<(Slot, T), GatewayError> {
        let of_caller = self.take(self.share_of(user), self.per_caller, "of one caller").await?;
        let authorized = authorize.await?;
        let _of_replica = self.take(self.all.clone(), self.per_replica, "on one replica").await?;
        Ok((Slot { of_caller, _of_replica }, authorized))
    }

    async fn take(
        &self,
        from: Arc<Semaphore>,
        limit: usize,
        whose: &str,
    ) -> Result<OwnedSemaphorePermit, GatewayError> {
        timeout(MAX_WAIT, from.acquire_owned()).await.ok().and_then(Result::ok).ok_or_else(|| {
            let message =
                format!("the limit of {limit} {} {whose} is reached; try again when one has ended", self.what);
            error(StatusCode::TOO_MANY_REQUESTS, message)
        })
    }

    fn share_of(&self, user: &str) -> Arc<Semaphore> {
        self.callers.get_or_create(user.into(), || Arc::new(Semaphore::new(self.per_caller)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_caller_cannot_take_every_slot_and_all_callers_share_a_bound() {
        let slots = Slots::new("searches", 2, 1);
        let acquire = |user: &'static str| slots.acquire(user, std::future::ready(Ok(())));
        let refusal = async |user| acquire(user).await.err().map(|refusal| refusal.message);
        let alice = acquire("alice").await.unwrap();
        assert!(refusal("alice").await.unwrap().contains("1 searches of one caller"));
        let _bob = acquire("bob").await.unwrap();
        assert!(refusal("carol").await.unwrap().contains("2 searches on one replica"));
        drop(alice);
        assert_eq!((refusal("carol").await, refusal("alice").await), (None, None));
    }
}
