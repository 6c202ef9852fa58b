//! Reads and writes the Lease. Every write is conditional on the version that was read.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, ResourceExt, api::PostParams};
use tokio::time::{Instant, timeout};

use super::observer::{Decision, LEASE_SECONDS, Observer, RELEASED_ANNOTATION};
use crate::leadership::Deadline;

/// Leaves time for a second attempt before the leader's deadline.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The holder of a Lease that is created after a deletion. It is no pod's name, so every replica waits for it to expire,
/// and by then the holder of the deleted one has stopped.
const NO_HOLDER: &str = "(recreated)";

#[derive(Debug, thiserror::Error)]
pub(super) enum LeaseError {
    #[error("another replica wrote it first")]
    Conflict,
    #[error("the API server did not answer")]
    Timeout,
    #[error(transparent)]
    Api(Box<kube::Error>),
}

pub(super) struct Candidate {
    api: Api<Lease>,
    name: &'static str,
    identity: String,
    observer: Observer,
    is_new_installation: Box<dyn Fn() -> bool + Send + Sync>,
    /// The result of the last write, so that a renewal needs no read.
    held: Option<Lease>,
    /// Set before a takeover is sent, since one that times out may still succeed.
    pub has_taken_over: bool,
}

impl Candidate {
    pub fn new(
        api: Api<Lease>,
        name: &'static str,
        identity: &str,
        is_new_installation: Box<dyn Fn() -> bool + Send + Sync>,
    ) -> Self {
        let (identity, observer) = (identity.into(), Observer::new(identity));
        Self { api, name, identity, observer, is_new_installation, held: None, has_taken_over: false }
    }

    /// Acquires or renews the Lease. `None` means that it is not this replica's to take.
    pub async fn try_hold(&mut self) -> Result<Option<Deadline>, LeaseError> {
        if let Some(held) = self.held.take() {
            match self.write(held).await {
                Err(LeaseError::Conflict) => {}
                renewed => return renewed.map(Some),
            }
        }
        let lease = match request(self.api.get_opt(self.name)).await? {
            Some(lease) => lease,
            None => self.create().await?,
        };
        match self.observer.observe(&lease, Instant::now()) {
            Decision::Wait => return Ok(None),
            Decision::TakeOver => self.has_taken_over = true,
            Decision::Hold => {}
        }
        self.write(lease).await.map(Some)
    }

    async fn create(&self) -> Result<Lease, LeaseError> {
        let is_first = !self.observer.has_seen_lease() && (self.is_new_installation)();
        if !is_first {
            tracing::warn!("the Lease {} is missing; creating it, with no leader for {LEASE_SECONDS} s", self.name);
        }
        let mut lease = Lease::default();
        lease.metadata.name = Some(self.name.into());
        set_holder(&mut lease, if is_first { &self.identity } else { NO_HOLDER });
        request(self.api.create(&PostParams::default(), &lease)).await
    }

    async fn write(&mut self, mut lease: Lease) -> Result<Deadline, LeaseError> {
        let deadline = Deadline::from_now();
        set_holder(&mut lease, &self.identity);
        // With the UID set, this does not create a Lease that has been deleted.
        self.held = Some(request(self.api.replace(self.name, &PostParams::default(), &lease)).await?);
        Ok(deadline)
    }

    /// The caller must have stopped acting.
    pub async fn release(&self) -> Result<(), LeaseError> {
        let Some(mut lease) = request(self.api.get_opt(self.name)).await? else { return Ok(()) };
        let is_own = |spec: &LeaseSpec| spec.holder_identity.as_ref() == Some(&self.identity);
        let Some(LeaseSpec { lease_transitions, .. }) = lease.spec.take().filter(is_own) else { return Ok(()) };
        lease.annotations_mut().insert(RELEASED_ANNOTATION.into(), lease_transitions.unwrap_or_default().to_string());
        // A 0.1.0 replica acquires by server-side apply, and any other field that is left would conflict.
        lease.spec = Some(LeaseSpec { lease_transitions, ..LeaseSpec::default() });
        request(self.api.replace(self.name, &PostParams::default(), &lease)).await.map(drop)
    }
}

fn set_holder(lease: &mut Lease, holder: &str) {
    lease.annotations_mut().remove(RELEASED_ANNOTATION);
    let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
    if spec.holder_identity.as_deref() != Some(holder) {
        spec.holder_identity = Some(holder.into());
        spec.acquire_time = Some(now.clone());
        spec.lease_transitions = Some(spec.lease_transitions.and_then(|count| count.checked_add(1)).unwrap_or(0));
    }
    (spec.renew_time, spec.lease_duration_seconds) = (Some(now), Some(LEASE_SECONDS));
}

async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, LeaseError> {
    timeout(REQUEST_TIMEOUT, call).await.or(Err(LeaseError::Timeout))?.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 409 => LeaseError::Conflict,
        other => LeaseError::Api(Box::new(other)),
    })
}
