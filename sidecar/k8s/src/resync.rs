//! Tracks whether each reflector of the process is up to date, and has them all reconnect or list again.
//!
//! A watch on a dead connection reports nothing, and a resumed one does not say when it has caught up. Only a new list
//! proves that a cache is current.

use std::{
    collections::HashMap,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::connection_pool;

/// The time in which a change to a cache takes effect, in the fleet index and in Envoy.
const PROPAGATION_DELAY: Duration = Duration::from_secs(2);
/// Longer than it takes to renew a watch.
const FAILING_AFTER: Duration = Duration::from_secs(5);

/// Global, so that no reflector can be left out.
pub(crate) static RESYNC: LazyLock<Resync> = LazyLock::new(Resync::default);

#[derive(Default)]
pub(crate) struct Resync {
    /// Each relist has the next number.
    round: watch::Sender<u64>,
    reconnect: watch::Sender<()>,
    reflectors: watch::Sender<HashMap<u64, Progress>>,
    next_id: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Health {
    Current,
    /// It has had no working watch since this time.
    Interrupted(Instant),
    /// The API server refuses an optional reflector, which must not hold up the others.
    Refused,
}

struct Progress {
    /// The last round in which it completed a list.
    listed: Option<u64>,
    health: Health,
}

impl Progress {
    fn interrupted_at(&self) -> Option<Instant> {
        if let Health::Interrupted(since) = self.health { Some(since) } else { None }
    }
}

impl Resync {
    /// Resumes every watch on a new connection, without a list.
    pub fn reconnect(&self) {
        connection_pool::reset();
        self.reconnect.send_replace(());
    }

    /// Returns once every reflector has completed a list that began after this call, and the result has taken effect.
    pub async fn relist(&self) {
        connection_pool::reset();
        self.round.send_modify(|round| *round += 1);
        self.listed().await;
        sleep(PROPAGATION_DELAY).await;
    }

    /// Returns once every reflector has completed the list that was last asked of it.
    pub async fn listed(&self) {
        let round = Some(*self.round.borrow());
        let _ = self.reflectors.subscribe().wait_for(|all| all.values().all(|it| it.listed >= round)).await;
    }

    /// Since when some reflector has had no working watch.
    pub fn interrupted_at(&self) -> Option<Instant> {
        self.reflectors.borrow().values().filter_map(Progress::interrupted_at).min()
    }

    /// How many reflectors have no working watch, or have yet to complete a list.
    pub fn failing(&self) -> usize {
        let round = Some(*self.round.borrow());
        let is_failing = |it: &&Progress| {
            it.listed < round
                || it.health == Health::Refused
                || it.interrupted_at().is_some_and(|since| since.elapsed() >= FAILING_AFTER)
        };
        self.reflectors.borrow().values().filter(is_failing).count()
    }

    pub fn register(&'static self) -> Registration {
        let id = self.next_id.fetch_add(1, Relaxed);
        let progress = Progress { listed: None, health: Health::Interrupted(Instant::now()) };
        self.reflectors.send_modify(|all| _ = all.insert(id, progress));
        Registration { resync: self, id }
    }
}

/// One reflector's entry, which is removed on drop.
pub(crate) struct Registration {
    resync: &'static Resync,
    id: u64,
}

impl Registration {
    pub fn rounds(&self) -> watch::Receiver<u64> {
        self.resync.round.subscribe()
    }

    pub fn reconnects(&self) -> watch::Receiver<()> {
        self.resync.reconnect.subscribe()
    }

    pub fn set_listed(&self, round: u64) {
        self.update(|it| it.listed = Some(round));
    }

    pub fn set_health(&self, health: Health) {
        self.update(|it| it.health = health);
    }

    /// Keeps the time of an earlier interruption.
    pub fn interrupt(&self) {
        self.update(|it| {
            if it.health == Health::Current {
                it.health = Health::Interrupted(Instant::now());
            }
        });
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        self.resync.reflectors.send_modify(|all| _ = all.get_mut(&self.id).map(change));
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.resync.reflectors.send_modify(|all| _ = all.remove(&self.id));
    }
}
