//! What one worker holds: its configuration, its caches and queues, and the state of each stream.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use spokegate_types::config::FilterConfig;

use crate::{
    agent,
    digest::Digest,
    engine::{
        activity::Activity,
        dry_runs::DryRuns,
        fair_queue::FairQueue,
        feed::Feed,
        open_streams::OpenStreams,
        run_queue::RunQueue,
        shared_data::{LocalData, SharedData},
        singleflight::Singleflight,
        stream_groups::{StreamGroups, Termination},
        stream_limiter::{Permit, StreamLimiter},
        tickets::Tickets,
        upgrades::Upgrades,
    },
    lookup::LookupResult,
    request::Request,
    response::Scope,
    validity::{StreamCredential, StreamKind},
};

/// Envoy runs what a callback does to other streams after it returns, each action nested in the one
/// before, and about 300 of them overflow the VM's stack. So only this many follow each tick.
pub const ACTIONS_PER_TICK: usize = 32;

#[allow(clippy::large_enum_variant, reason = "nearly every stream is allowed, and a box would cost each an allocation")]
pub(super) enum Stream {
    Paused { request: Request, results: Vec<(Digest, LookupResult)> },
    Allowed { scope: Option<(Scope, Permit)>, tracking: Tracking },
}

pub(super) enum Tracking {
    /// It has no credential that could end it.
    None,
    Ungrouped {
        credential: StreamCredential,
        kind: StreamKind,
        since: Duration,
    },
    Grouped(Digest),
}

pub struct Engine {
    pub(super) config: FilterConfig,
    /// Unused on an agent.
    pub(super) feed: Feed,
    pub(super) singleflight: Singleflight,
    pub(super) streams: BTreeMap<u32, Stream>,
    /// The streams that have yet to join a group, so that a sweep does not visit every open stream.
    pub(super) ungrouped: BTreeSet<u32>,
    pub(super) groups: StreamGroups,
    pub(super) activity: Activity,
    pub(super) open_streams: OpenStreams,
    pub(super) limiter: StreamLimiter,
    pub(super) tickets: Tickets,
    pub(super) upgrades: Upgrades,
    pub(super) dry_runs: DryRuns,
    pub(super) identities: agent::MappedIdentityCache,
    /// How many of the streams are paused.
    pub(super) waiting: usize,
    pub(super) run_queue: RunQueue,
    pub(super) fair_queue: FairQueue,
    /// Holds each stream at most once.
    pub(super) terminations: VecDeque<Termination>,
    pub(super) actions_left: usize,
    pub(super) last_sweep: Duration,
    /// When the last request was decided. It spares a response the hostcall for the time.
    pub(super) last_request: Duration,
}

impl Engine {
    /// An engine that is the only worker.
    pub fn new(config: FilterConfig) -> Self {
        Self::sharing(config, Box::new(LocalData::default()))
    }

    pub fn sharing(config: FilterConfig, shared: Box<dyn SharedData>) -> Self {
        let mut singleflight = Singleflight::default();
        singleflight.configure(&config);
        Self {
            config,
            feed: Feed::default(),
            singleflight,
            streams: BTreeMap::new(),
            ungrouped: BTreeSet::new(),
            groups: StreamGroups::default(),
            activity: Activity::default(),
            open_streams: OpenStreams::default(),
            limiter: StreamLimiter::default(),
            tickets: Tickets::new(shared),
            upgrades: Upgrades::default(),
            dry_runs: DryRuns::default(),
            identities: agent::MappedIdentityCache::default(),
            waiting: 0,
            run_queue: RunQueue::default(),
            fair_queue: FairQueue::default(),
            terminations: VecDeque::new(),
            actions_left: ACTIONS_PER_TICK,
            last_sweep: Duration::ZERO,
            last_request: Duration::ZERO,
        }
    }

    pub fn is_agent(&self) -> bool {
        matches!(self.config, FilterConfig::Agent(_))
    }
}
