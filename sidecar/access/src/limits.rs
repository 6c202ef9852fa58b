//! What one caller may cost: objects in etcd, and calls in progress.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::{Duration, SystemTime},
};

use spokegate_api::access::AccessRequestStatus;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

pub const MAX_STORED_PER_USER: usize = 100;
/// A request makes room for a new one only this long after its end, which bounds a user's rate of writes too.
const MIN_RETENTION: Duration = Duration::from_secs(3600);
const MAX_CALLS_PER_USER: usize = 16;

/// Of one user's stored requests, those to delete before one more is made. `None` if there is no room.
pub fn to_evict<T>(mut stored: Vec<(T, &AccessRequestStatus)>, now: SystemTime) -> Option<Vec<T>> {
    let excess = (stored.len() + 1).saturating_sub(MAX_STORED_PER_USER);
    stored.retain(|(_, status)| SystemTime::from(status.until.0) + MIN_RETENTION <= now);
    stored.sort_by_key(|(_, status)| status.until.0);
    (stored.len() >= excess).then(|| stored.into_iter().take(excess).map(|(object, _)| object).collect())
}

/// Has an entry for each user with a call in progress.
#[derive(Default)]
pub struct CallLimiter(Mutex<HashMap<String, Weak<UserCalls>>>);

struct UserCalls {
    permits: Arc<Semaphore>,
    creating: Arc<tokio::sync::Mutex<()>>,
}

pub struct CallPermit {
    user: Arc<UserCalls>,
    _permit: OwnedSemaphorePermit,
}

impl CallLimiter {
    pub fn admit(&self, name: &str) -> Option<CallPermit> {
        let mut users = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        users.retain(|_, user| user.strong_count() > 0);
        let user = users.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(UserCalls { permits: Arc::new(Semaphore::new(MAX_CALLS_PER_USER)), creating: Arc::default() })
        });
        users.insert(name.into(), Arc::downgrade(&user));
        Some(CallPermit { _permit: user.permits.clone().try_acquire_owned().ok()?, user })
    }
}

impl CallPermit {
    /// Held from counting a user's requests until the new one is stored.
    pub async fn lock_creation(&self) -> OwnedMutexGuard<()> {
        self.user.creating.clone().lock_owned().await
    }
}

#[cfg(test)]
mod tests {
    use spokegate_api::{fixtures::day, timestamp::timestamp};

    use super::*;

    #[test]
    fn only_the_oldest_of_long_ended_requests_make_room() {
        let ending = |time| AccessRequestStatus { until: timestamp(time), ..AccessRequestStatus::default() };
        let evict = |all: &[AccessRequestStatus]| to_evict(all.iter().enumerate().collect(), day(5));
        let mut stored = vec![ending(day(5) - MIN_RETENTION / 2); MAX_STORED_PER_USER];
        assert_eq!(evict(&stored[1..]), Some(vec![]));
        assert_eq!(evict(&stored), None);
        (stored[3], stored[7]) = (ending(day(4)), ending(day(2)));
        assert_eq!(evict(&stored), Some(vec![7]));
    }

    #[test]
    fn one_users_calls_do_not_limit_anothers() {
        let limiter = CallLimiter::default();
        let mut held: Vec<_> = (0..MAX_CALLS_PER_USER).map(|_| limiter.admit("alice").unwrap()).collect();
        assert!(limiter.admit("alice").is_none() && limiter.admit("bob").is_some());
        held.pop();
        assert!(limiter.admit("alice").is_some());
    }
}
