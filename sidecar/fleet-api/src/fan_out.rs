//! Bounds the requests to clusters that one caller's fleet requests have open, all together.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use prometheus_client::metrics::gauge::Gauge;
use spokegate_supervisor::GaugeGuard;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::{clusters::GatewayError, per_caller::PerCaller, reply::error};

/// Long enough for a burst of lists to take turns. Watches give nothing back, and then the caller must be told.
const MAX_WAIT: Duration = Duration::from_secs(2);

pub struct FanOut {
    limit: u32,
    callers: PerCaller<String, Semaphore>,
    open: Gauge,
}

/// One caller's part. It lasts while any of their requests does.
pub struct Share {
    limit: u32,
    permits: Arc<Semaphore>,
    open: Gauge,
}

/// Released on drop.
pub struct Permit {
    _permit: OwnedSemaphorePermit,
    _open: GaugeGuard,
}

impl FanOut {
    pub fn new(limit: u32, open: Gauge) -> Self {
        Self { limit, callers: PerCaller::new(), open }
    }

    pub fn share_of(&self, user: &str) -> Share {
        let permits = self.callers.get_or_create(user.into(), || Arc::new(Semaphore::new(self.limit as usize)));
        Share { limit: self.limit, permits, open: self.open.clone() }
    }
}

impl Share {
    pub async fn acquire(&self) -> Result<Permit, GatewayError> {
        let Ok(Ok(permit)) = timeout(MAX_WAIT, self.permits.clone().acquire_owned()).await else {
            let what = "requests to clusters for one caller's fleet queries (fleet.streamsPerCaller)";
            let message = format!("the limit of {} open {what} is reached; close some watches", self.limit);
            return Err(error(StatusCode::TOO_MANY_REQUESTS, message));
        };
        Ok(Permit { _permit: permit, _open: GaugeGuard::new(&self.open) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_requests_of_one_caller_share_a_limit_that_no_other_caller_feels() {
        let fan_out = FanOut::new(2, Gauge::default());
        let acquire = async |user| fan_out.share_of(user).acquire().await;
        let (first, second) = (acquire("alice").await.unwrap(), acquire("alice").await.unwrap());
        assert_eq!(acquire("alice").await.err().unwrap().code, StatusCode::TOO_MANY_REQUESTS);
        assert!(acquire("bob").await.is_ok());
        assert_eq!(fan_out.open.get(), 2);
        drop(first);
        assert!(acquire("alice").await.is_ok());
        drop(second);
        fan_out.share_of("carol");
        assert_eq!(fan_out.callers.count(), 1);
    }
}
