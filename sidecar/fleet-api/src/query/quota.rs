//! Counts what each caller and the whole process use, with guards that give it back.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use spokegate_types::names::ClusterName;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::limits::{CLUSTER_BUFFER_BYTES, Limits, Share};
use crate::per_caller::PerCaller;

#[derive(Debug)]
pub struct Exhausted;

struct Counter {
    used: AtomicUsize,
    max: usize,
}

impl Counter {
    fn new(max: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), max })
    }

    fn take(&self, amount: usize) -> bool {
        let fits = self.used.fetch_add(amount, Relaxed) + amount <= self.max;
        if !fits {
            self.release(amount);
        }
        fits
    }

    fn release(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
    }
}

/// Limits that all apply to a reservation.
#[derive(Clone)]
pub struct Budget(Arc<[Arc<Counter>]>);

impl Budget {
    /// The same, with one more limit for whoever shares the result.
    pub fn at_most(&self, max: usize) -> Self {
        Self(self.0.iter().cloned().chain([Counter::new(max)]).collect())
    }

    pub fn empty(&self) -> Reservation {
        Reservation { budget: self.clone(), amount: 0 }
    }

    pub fn reserve(&self, amount: usize) -> Result<Reservation, Exhausted> {
        let mut reservation = self.empty();
        reservation.resize(amount)?;
        Ok(reservation)
    }
}

pub struct Reservation {
    budget: Budget,
    amount: usize,
}

impl Reservation {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn grow(&mut self, more: usize) -> Result<(), Exhausted> {
        self.resize(self.amount + more)
    }

    pub fn resize(&mut self, amount: usize) -> Result<(), Exhausted> {
        let counters = &self.budget.0;
        if amount <= self.amount {
            counters.iter().for_each(|counter| counter.release(self.amount - amount));
        } else if let Some(full) = counters.iter().position(|counter| !counter.take(amount - self.amount)) {
            counters[..full].iter().for_each(|counter| counter.release(amount - self.amount));
            return Err(Exhausted);
        }
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.0.iter().for_each(|counter| counter.release(self.amount));
    }
}

/// Memory for what one cluster is sending. It counts against that cluster first.
pub struct Buffer {
    of_cluster: Reservation,
    shared: Reservation,
}

pub enum BufferFull {
    Cluster,
    Shared,
}

impl Buffer {
    pub fn resize(&mut self, amount: usize) -> Result<(), BufferFull> {
        self.of_cluster.resize(amount).map_err(|_| BufferFull::Cluster)?;
        self.shared.resize(amount).map_err(|_| BufferFull::Shared)
    }
}

type ClusterBudgets = Arc<Mutex<HashMap<ClusterName, Budget>>>;

/// More than a fleet has. From here on, the budgets that are not in use are dropped.
const CLUSTER_BUDGETS: usize = 20_000;

struct Pool {
    queries: Arc<Counter>,
    watches: Arc<Counter>,
    buffers: Arc<Counter>,
    prefetch: Arc<Counter>,
    requests: Semaphore,
}

impl Pool {
    fn new(share: Share) -> Arc<Self> {
        Arc::new(Self {
            queries: Counter::new(share.queries),
            watches: Counter::new(share.watches),
            buffers: Counter::new(share.buffer_bytes),
            prefetch: Counter::new(share.prefetch_bytes),
            requests: Semaphore::new(share.requests),
        })
    }
}

pub struct Quotas {
    per_caller: Share,
    process: Arc<Pool>,
    callers: PerCaller<[u8; 32], Pool>,
    clusters: ClusterBudgets,
}

impl Quotas {
    pub fn new(limits: &Limits) -> Self {
        Self {
            per_caller: limits.caller,
            process: Pool::new(limits.process),
            callers: PerCaller::new(),
            clusters: Arc::default(),
        }
    }

    /// Counts one query of `caller`, until the result is dropped.
    pub fn admit(&self, caller: [u8; 32]) -> Result<Quota, Exhausted> {
        let pool = self.callers.get_or_create(caller, || Pool::new(self.per_caller));
        let pools = [pool, self.process.clone()];
        let budget = |pick: fn(&Pool) -> &Arc<Counter>| Budget(pools.iter().map(|pool| pick(pool).clone()).collect());
        Ok(Quota {
            _query: budget(|pool| &pool.queries).reserve(1)?,
            watches: budget(|pool| &pool.watches),
            buffers: budget(|pool| &pool.buffers),
            prefetch: budget(|pool| &pool.prefetch),
            clusters: self.clusters.clone(),
            pools,
        })
    }
}

/// One query's access to its caller's share and to the process's.
pub struct Quota {
    pub watches: Budget,
    pub buffers: Budget,
    pub prefetch: Budget,
    clusters: ClusterBudgets,
    pools: [Arc<Pool>; 2],
    _query: Reservation,
}

impl Quota {
    pub fn buffer_for(&self, cluster: &ClusterName) -> Buffer {
        let mut clusters = self.clusters.lock().unwrap_or_else(PoisonError::into_inner);
        if clusters.len() >= CLUSTER_BUDGETS {
            clusters.retain(|_, budget| Arc::strong_count(&budget.0) > 1);
        }
        let new = || Budget(Arc::new([Counter::new(CLUSTER_BUFFER_BYTES)]));
        Buffer { of_cluster: clusters.entry(cluster.clone()).or_insert_with(new).empty(), shared: self.buffers.empty() }
    }

    /// Waits for the caller's permit first, so that one caller's queue does not hold up the others.
    pub async fn request_permit(&self) -> [Option<SemaphorePermit<'_>>; 2] {
        let [caller, process] = &self.pools;
        [caller.requests.acquire().await.ok(), process.requests.acquire().await.ok()]
    }
}
