//! The hub worker's end of the feed: one long poll at a time, and the copy of the fleet that it keeps current.

use std::{collections::BTreeSet, time::Duration};

use spokegate_types::{
    feed::{FeedUpdate, INITIAL_CURSOR, MAX_SILENCE, SPOOL_REFUSAL},
    names::ClusterName,
};

use super::delta::{Delta, Effect};
use crate::{
    callout::{Callout, CalloutResponse},
    digest::Digest,
    hub::Fleet,
    lookup::Stop,
    status::Denial,
};

/// The key of the feed's callout. No lookup has this digest.
pub(crate) const CALLOUT_KEY: Digest = [1; 32];

#[derive(Clone, Copy, Default, PartialEq)]
enum Poll {
    #[default]
    Due,
    /// Sent at this time.
    InFlight(Duration),
    /// The last one failed, and the next follows the next sweep.
    Delayed,
}

#[derive(Default)]
pub(super) struct Feed {
    fleet: Fleet,
    /// The pages of a snapshot so far. It replaces `fleet` with the last.
    snapshot: Option<Fleet>,
    /// The pages of a delta so far. They are applied together, so that a selector is never without its labels.
    delta: Delta,
    has_access_changed: bool,
    cursor: Option<String>,
    refusal: Option<String>,
    seed: Option<String>,
    poll: Poll,
    /// When the last poll that caught up was sent.
    current_at: Option<Duration>,
    is_failing: bool,
    /// The requests that wait for the feed to catch up.
    pub waiters: BTreeSet<u32>,
}

impl Feed {
    /// The last known state, however old.
    pub fn last_known(&self) -> &Fleet {
        &self.fleet
    }

    /// The state to decide a request on. A worker that is new, or was paused, waits for the poll in flight.
    pub fn current(&self, now: Duration) -> Result<&Fleet, Stop> {
        let refuse =
            |cause: &str| Err(Denial::new(503, format!("this replica of the gateway {cause}; try again")).into());
        match (self.current_at.is_some_and(|at| now.abs_diff(at) <= MAX_SILENCE), &self.refusal) {
            (true, None) => Ok(&self.fleet),
            (true, Some(reason)) => refuse(&format!("is not serving: {reason}")),
            (false, _) if self.is_failing => refuse("has no current list of clusters from its sidecar"),
            (false, _) => Err(Stop::Pending),
        }
    }

    pub fn is_spool_full(&self) -> bool {
        self.refusal.as_ref().is_some_and(|reason| reason.starts_with(SPOOL_REFUSAL))
    }

    pub fn seed(&self) -> Option<&str> {
        self.seed.as_deref()
    }

    /// Whether, since the last call, a change may have taken the access of an open stream.
    pub fn take_access_change(&mut self) -> bool {
        std::mem::take(&mut self.has_access_changed)
    }

    pub fn is_due(&self) -> bool {
        self.poll == Poll::Due
    }

    pub fn is_delayed(&self) -> bool {
        self.poll == Poll::Delayed
    }

    pub fn make_due(&mut self) {
        self.poll = Poll::Due;
    }

    pub fn take_callout(&mut self, now: Duration) -> Option<Callout> {
        self.is_due().then(|| {
            self.poll = Poll::InFlight(now);
            Callout::feed(self.cursor.as_deref().unwrap_or(INITIAL_CURSOR))
        })
    }

    /// Returns the clusters whose open streams must be revalidated.
    pub fn on_response(&mut self, response: &CalloutResponse) -> BTreeSet<ClusterName> {
        let Poll::InFlight(sent_at) = self.poll else { return BTreeSet::new() };
        let update = serde_json::from_slice::<FeedUpdate>(response.body).ok().filter(|_| response.status == Some(200));
        self.is_failing = update.is_none();
        self.poll = if self.is_failing { Poll::Delayed } else { Poll::Due };
        update.map(|update| self.apply(update, sent_at)).unwrap_or_default()
    }

    fn apply(&mut self, update: FeedUpdate, sent_at: Duration) -> BTreeSet<ClusterName> {
        let FeedUpdate { cursor, reset, partial, spokes, rules, services, refusal, seed } = update;
        self.seed = seed.or(self.seed.take());
        (self.cursor, self.refusal) = (Some(cursor), refusal);
        if reset {
            (self.snapshot, self.delta) = (Some(Fleet::default()), Delta::default());
        }
        self.delta.spokes.extend(spokes);
        self.delta.rules.extend(rules);
        self.delta.services = services.or(self.delta.services.take());
        if let Some(snapshot) = &mut self.snapshot {
            std::mem::take(&mut self.delta).apply(snapshot);
        }
        if partial {
            return BTreeSet::new();
        }
        self.current_at = Some(sent_at);
        let effect = match self.snapshot.take() {
            Some(snapshot) => {
                let clusters = std::mem::replace(&mut self.fleet, snapshot).spokes.into_keys().collect();
                Effect { clusters, changes_access: true }
            }
            None => std::mem::take(&mut self.delta).apply(&mut self.fleet),
        };
        self.has_access_changed |= effect.changes_access;
        effect.clusters
    }
}
