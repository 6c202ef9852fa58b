//! Serves the feed, from which each Envoy worker of the hub learns of the fleet. The sidecar keeps nothing for a
//! worker: its cursor says what it has.

use std::{fmt, io, path::Path, str::FromStr, sync::Arc};

use spokegate_supervisor::{Cursor, DeltaMap, listen::listen_unix, liveness, spawn};
use spokegate_types::{
    access::{Rule, RuleKey},
    config::{ExposedService, SpokeRoute},
    feed::{FeedUpdate, HEARTBEAT_INTERVAL},
    names::ClusterName,
};
use tokio::{sync::watch, time::timeout};
use warp::{Filter, Reply, http::StatusCode, reply};

/// Parsing a page blocks an Envoy worker, and its VM keeps the memory. A route has under 10 KiB, and usually 150 bytes.
const MAX_PAGE_SPOKES: usize = 500;
/// A page ends with the rule that takes it past this. Most have 300 bytes, but a request may list every cluster.
const MAX_PAGE_RULE_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub struct FeedState {
    pub spokes: DeltaMap<ClusterName, SpokeRoute>,
    /// Written together with the Spokes' labels that they select by.
    pub rules: DeltaMap<RuleKey, Rule>,
    pub services: Versioned<Arc<[ExposedService]>>,
    /// Why this replica must serve nobody.
    pub refusal: Versioned<Option<String>>,
}

#[derive(Default)]
pub struct Versioned<T> {
    value: T,
    version: u64,
}

impl<T: PartialEq> Versioned<T> {
    /// Returns whether it changed.
    pub fn set(&mut self, value: T) -> bool {
        let differs = self.value != value;
        (self.value, self.version) = (value, self.version + u64::from(differs));
        differs
    }
}

/// What a worker has been sent.
#[derive(Clone, Copy, PartialEq)]
struct Position {
    /// Envoy outlives a restart of the sidecar, whose versions then start again.
    instance: u64,
    spokes: Cursor,
    rules: Cursor,
    services: u64,
    refusal: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { instance, spokes, rules, services, refusal } = self;
        let [spokes, rules] = [spokes, rules].map(|Cursor { seen, started_at }| format!("{seen}.{started_at}"));
        write!(f, "{instance}.{spokes}.{rules}.{services}.{refusal}")
    }
}

impl FromStr for Position {
    type Err = ();
    fn from_str(text: &str) -> Result<Self, ()> {
        let numbers: Vec<u64> = text.split('.').map(str::parse).collect::<Result<_, _>>().or(Err(()))?;
        let [instance, seen, started_at, rules_seen, rules_started_at, services, refusal] =
            numbers.try_into().or(Err(()))?;
        let rules = Cursor { seen: rules_seen, started_at: rules_started_at };
        Ok(Self { instance, spokes: Cursor { seen, started_at }, rules, services, refusal })
    }
}

impl FeedState {
    fn has_changes(&self, from: Position) -> bool {
        (from.spokes.seen, from.rules.seen, from.services, from.refusal)
            != (self.spokes.version(), self.rules.version(), self.services.version, self.refusal.version)
    }

    /// The page that follows `from`, or the first of a snapshot.
    fn update(&self, instance: u64, from: Option<Position>) -> FeedUpdate {
        let from = from.filter(|from| self.spokes.can_resume(from.spokes) && self.rules.can_resume(from.rules));
        let mut changes = self.spokes.changes(from.map_or(self.spokes.start(), |from| from.spokes));
        let page: Vec<_> = changes.by_ref().take(MAX_PAGE_SPOKES).collect();
        let cursor = page.last().map(|(_, cursor)| *cursor).or(from.map(|from| from.spokes)).unwrap_or_default();
        let (rules, rules_cursor) = self.rules_after(from.map_or(self.rules.start(), |from| from.rules));
        let (services, refusal) = (self.services.version, self.refusal.version);
        let next = Position { instance, spokes: cursor, rules: rules_cursor, services, refusal };
        FeedUpdate {
            cursor: next.to_string(),
            reset: from.is_none(),
            partial: changes.next().is_some() || rules_cursor.seen != self.rules.version(),
            rules,
            spokes: page.into_iter().map(|(name, _)| (name.clone(), self.spokes.get(name).cloned())).collect(),
            services: from.is_none_or(|from| from.services != next.services).then(|| self.services.value.to_vec()),
            refusal: self.refusal.value.clone(),
            seed: from.is_none().then(|| format!("{:032x}", rand::random::<u128>())),
        }
    }

    /// One page of them, and the cursor that follows it.
    fn rules_after(&self, mut cursor: Cursor) -> (Vec<(RuleKey, Option<Rule>)>, Cursor) {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (key, after) in self.rules.changes(cursor) {
            let change = (key.clone(), self.rules.get(key).cloned());
            bytes += serde_json::to_vec(&change).map_or(0, |json| json.len());
            page.push(change);
            cursor = after;
            if bytes >= MAX_PAGE_RULE_BYTES {
                break;
            }
        }
        (page, cursor)
    }
}

/// `state` is `None` until the fleet has been listed.
pub fn serve(socket: &Path, state: watch::Receiver<Option<FeedState>>) -> io::Result<()> {
    let (listener, instance) = (listen_unix(socket)?, rand::random());
    let route = warp::get().and(warp::path!(String)).then(move |cursor| poll(state.clone(), instance, cursor));
    spawn("feed", warp::serve(route).incoming(listener).run());
    Ok(())
}

async fn poll(mut state: watch::Receiver<Option<FeedState>>, instance: u64, cursor: String) -> reply::Response {
    let from = cursor.parse().ok().filter(|from: &Position| from.instance == instance);
    let has_changes =
        |state: &Option<FeedState>| state.as_ref().is_some_and(|it| from.is_none_or(|from| it.has_changes(from)));
    let is_closed = timeout(HEARTBEAT_INTERVAL, state.wait_for(has_changes)).await.is_ok_and(|waited| waited.is_err());
    // If its writer has died, the state is stale.
    match state.borrow().as_ref().filter(|_| !is_closed) {
        Some(state) => {
            let mut update = state.update(instance, from);
            // The task that hangs may be one of those that carry the refusal here.
            update.refusal = liveness().borrow().clone().err().or(update.refusal);
            reply::json(&update).into_response()
        }
        None => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn set(state: &mut FeedState, names: std::ops::Range<usize>, epoch: Option<u32>) {
        for number in names {
            let route = epoch.map(|pool_epoch| SpokeRoute { pool_epoch, ..SpokeRoute::default() });
            state.spokes.set(format!("c{number}").parse().unwrap(), route);
        }
    }

    #[test]
    fn one_change_among_many_spokes_is_sent_alone() {
        let mut state = FeedState::default();
        set(&mut state, 0..1200, Some(0));
        let mut pages = vec![state.update(1, None)];
        while let Some(last) = pages.last().filter(|page| page.partial) {
            pages.push(state.update(1, last.cursor.parse().ok()));
        }
        let shapes: Vec<_> =
            pages.iter().map(|page| (page.reset, page.services.is_some(), page.spokes.len())).collect();
        assert_eq!(shapes, [(true, true, 500), (false, false, 500), (false, false, 200)]);

        let position = pages[2].cursor.parse().unwrap();
        assert!(!state.has_changes(position));
        set(&mut state, 7..8, None);
        assert!(state.has_changes(position));
        assert_eq!(state.update(1, Some(position)).spokes, [("c7".parse().unwrap(), None)].into());
    }

    #[test]
    fn rules_come_in_pages_of_bounded_size_and_then_one_change_alone() {
        use spokegate_types::access::{LockRule, RuleKind};

        let key = |number: usize| RuleKey { kind: RuleKind::Lock, name: number.to_string() };
        let (subjects, clusters) = Default::default();
        let lock = Rule::Lock(LockRule { subjects, clusters, until: None, message: "x".repeat(1000) });
        let rules = (0..300).map(|number| (key(number), lock.clone())).collect();
        let mut state = FeedState { rules, ..FeedState::default() };
        let mut pages = vec![state.update(1, None)];
        while let Some(last) = pages.last().filter(|page| page.partial) {
            pages.push(state.update(1, last.cursor.parse().ok()));
        }
        assert_eq!((pages.len(), pages.iter().map(|page| page.rules.len()).sum::<usize>()), (3, 300));

        let position = pages[2].cursor.parse().unwrap();
        assert!(!state.has_changes(position));
        state.rules.set(key(7), None);
        assert!(state.has_changes(position));
        assert_eq!(state.update(1, Some(position)).rules, [(key(7), None)]);
    }

    proptest! {
        #![proptest_config(Config { cases: 12, rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::default() })]

        /// The larger steps drop tombstones, also in the middle of a snapshot.
        #[test]
        fn a_worker_that_catches_up_holds_the_same_spokes(
            steps in vec((0..3000usize, prop_oneof![0..9usize, 4000..6000usize], any::<Option<u32>>(), 0..3), 1..8),
        ) {
            let (mut state, mut copy, mut cursor) = (FeedState::default(), BTreeMap::new(), None);
            let mut poll = |state: &FeedState| {
                let update = state.update(1, cursor);
                if update.reset {
                    copy.clear();
                }
                copy.extend(update.spokes);
                copy.retain(|_, route| route.is_some());
                cursor = update.cursor.parse().ok();
                update.partial
            };
            set(&mut state, 0..6000, Some(0));
            for (start, count, epoch, polls) in steps {
                (0..polls).for_each(|_| _ = poll(&state));
                set(&mut state, start..start + count, epoch);
            }
            while poll(&state) {}
            prop_assert!(!state.has_changes(cursor.unwrap()));
            prop_assert!(copy.iter().map(|(name, route)| (name, route.as_ref().unwrap())).eq(&state.spokes));
        }
    }
}
