//! What one caller may cost: objects in etcd, and calls in progress.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::{Duration, SystemTime},
};

use spokegate_api::access::AccessRequestStatus;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

pub const MAX_STORED_PER_USER: usize = 100;
/// The sum over those requests. Each replica and each Envoy worker keeps these names in memory.
pub const MAX_CLUSTERS_PER_USER: usize = 50_000;
/// A request makes room for a new one only this long after its end, which bounds a user's rate of writes too.
const MIN_RETENTION: Duration = Duration::from_secs(3600);
const MAX_CALLS_PER_USER: usize = 16;

/// Of one user's stored requests, those to delete before one is made for so many clusters. `None` if there is no room.
pub fn to_evict<T>(mut stored: Vec<(T, &AccessRequestStatus)>, clusters: usize, now: SystemTime) -> Option<Vec<T>> {
    let mut clusters = clusters + stored.iter().map(|(_, status)| status.clusters.len()).sum::<usize>();
    let mut evicted = Vec::new();
    stored.sort_by_key(|(_, status)| Reverse(status.until.0));
    while stored.len() >= MAX_STORED_PER_USER || clusters > MAX_CLUSTERS_PER_USER {
        let (object, status) = stored.pop_if(|(_, status)| SystemTime::from(status.until.0) + MIN_RETENTION <= now)?;
        clusters -= status.clusters.len();
        evicted.push(object);
    }
    Some(evicted)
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
        let evict = |all: &[AccessRequestStatus]| to_evict(all.iter().enumerate().collect(), 1, day(5));
        let mut stored = vec![ending(day(5) - MIN_RETENTION / 2); MAX_STORED_PER_USER];
        assert_eq!(evict(&stored[1..]), Some(vec![]));
        assert_eq!(evict(&stored), None);
        (stored[3], stored[7]) = (ending(day(4)), ending(day(2)));
        assert_eq!(evict(&stored), Some(vec![7]));
        stored[3].clusters = vec![String::new(); MAX_CLUSTERS_PER_USER];
        assert_eq!(evict(&stored), Some(vec![7, 3]));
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
