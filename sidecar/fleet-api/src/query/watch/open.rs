//! Opens a watch on every cluster before it answers, and then keeps the followers in step with the selected clusters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, pending},
    stream::{self, FuturesUnordered},
};
use http::Response;
use spokegate_types::names::ClusterName;
use tokio::{
    sync::{Semaphore, mpsc},
    time::sleep,
};

use super::{
    connection::{Connection, Initial, connect},
    follower::{Follower, Shared, Step, Update, lost},
    merger::{Merger, error_event},
};
use crate::{
    clusters::{Body, Cluster},
    query::{
        failure::Failure,
        fan_out::Query,
        limits::WATCH_CLUSTERS,
        list::{PREFETCH_BYTES, Source, agreed_kind, first_limit},
        outcomes::Outcomes,
        quota::Reservation,
        request::{Options, Read},
        resource_version::{Members, Position, is_merged},
        response::{self, JSON, Status},
    },
    reply,
};

/// The longest that the API server keeps a watch that has no `timeoutSeconds`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const MEMBERSHIP_INTERVAL: Duration = Duration::from_secs(15);
const CONCURRENT_LISTS: usize = 16;

pub async fn serve(
    query: Arc<Query>,
    read: Arc<Read>,
    selected: &[Cluster],
    targets: Vec<Cluster>,
    options: &Options,
) -> Result<Response<Body>, Status> {
    if targets.len() > WATCH_CLUSTERS {
        return Err(too_many(targets.len()));
    }
    let Some(mut positions) = start_positions(&read, selected, &targets, options) else {
        let message =
            "the resourceVersion is not from a list or a watch of the clusters that are selected now: list again";
        return Ok(expired(&Status::expired(message)));
    };
    query.check_available(&targets)?;
    let watches = query.quota.watches.reserve(targets.len())?;

    let prefetch = query.quota.prefetch.at_most(PREFETCH_BYTES);
    let has_objects = options.send_initial_events != Some(false) || is_merged(&options.resource_version);
    let initial = if has_objects { Initial::Objects(first_limit(targets.len())) } else { Initial::Nothing };
    let sources: Vec<_> = targets.iter().map(|cluster| Source::new(&query, &read, cluster)).collect();
    let mut connections: Vec<Option<Connection>> = targets.iter().map(|_| None).collect();
    let mut outcomes = Outcomes::default();
    let mut results =
        query.each(targets.len(), |index| connect(&sources[index], &positions[index], initial, &prefetch));
    while let Some((index, result)) = results.next().await {
        if matches!(result, Err(Failure::Expired)) && positions[index] != Position::Absent {
            return Ok(expired(&lost(&targets[index].name, &Failure::Expired)));
        }
        connections[index] = outcomes.record(&targets[index].name, result);
    }
    drop(results);
    outcomes.check(query.on_failure)?;

    for (position, connection) in positions.iter_mut().zip(&connections) {
        connection.iter().for_each(|connection| position.clone_from(&connection.position));
    }
    let list_kind = agreed_kind(&read, connections.iter().flatten().filter_map(|it| it.list_kind.as_deref()));
    let kind = list_kind.map(|kind| kind.strip_suffix("List").unwrap_or(&kind).to_owned());
    let by_name: BTreeMap<_, _> = targets.into_iter().map(|cluster| cluster.name).zip(positions.clone()).collect();
    let names = by_name.keys().cloned().collect();
    let merger =
        Merger::new(read.clone(), by_name, kind, options.allow_bookmarks, options.send_initial_events == Some(true));

    let (sender, receiver) = mpsc::channel(1);
    let shared = Arc::new(Shared { updates: sender, prefetch, listing: Semaphore::new(CONCURRENT_LISTS) });
    let running = FuturesUnordered::new();
    for ((source, position), connection) in sources.into_iter().zip(positions).zip(connections) {
        running.push(Follower { source, position, shared: shared.clone() }.run(connection).boxed());
    }
    let followers = Followers { query, read, shared, names, running, watches };
    let timeout = options.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT);
    let body = response::streamed(|output| async move {
        tokio::select! {
            ended = merger.run(receiver, timeout, output) => ended,
            never = followers.run() => never,
        }
    });
    Ok(response::ok(JSON, body, outcomes.warning()))
}

/// `None` if the resourceVersion says nothing about these clusters.
fn start_positions(read: &Read, selected: &[Cluster], targets: &[Cluster], options: &Options) -> Option<Vec<Position>> {
    let version = options.resource_version.as_str();
    if matches!(version, "" | "0") || options.send_initial_events == Some(true) {
        return Some(vec![Position::Absent; targets.len()]);
    }
    let decode = |clusters: &[Cluster]| Members::of(clusters.iter().map(|cluster| &cluster.name)).decode(version);
    let Some(named) = read.named_clusters().next() else { return decode(targets) };
    if !is_merged(version) {
        // That of an object from a get or a list, which is its cluster's own.
        return Some(vec![Position::At(version.into())]);
    }
    let index = selected.iter().position(|cluster| cluster.name == *named)?;
    decode(targets).or_else(|| Some(vec![decode(selected)?.swap_remove(index)]))
}

/// As the API server does, in an event: after an HTTP 410, some clients would try the same version again.
fn expired(status: &Status) -> Response<Body> {
    response::ok(JSON, reply::full(error_event(status)), None)
}

fn too_many(count: usize) -> Status {
    Status::bad_request(format!(
        "a watch takes at most {WATCH_CLUSTERS} clusters, and this URL selects {count}: select fewer with `spokegate \
         kubeconfig --merge --fleet -l <selector>`"
    ))
}

struct Followers {
    query: Arc<Query>,
    read: Arc<Read>,
    shared: Arc<Shared>,
    names: BTreeSet<ClusterName>,
    running: FuturesUnordered<BoxFuture<'static, ()>>,
    watches: Reservation,
}

impl Followers {
    async fn run<Never>(mut self) -> Never {
        let query = self.query.clone();
        let poll = |()| async {
            sleep(MEMBERSHIP_INTERVAL).await;
            Some((query.clusters().await, ()))
        };
        let mut selections = stream::unfold((), poll).boxed();
        let status = loop {
            tokio::select! {
                Some(()) = self.running.next() => {}
                Some(selected) = selections.next() => match selected {
                    Ok(selected) => if let Err(status) = self.adopt(&selected) { break status },
                    Err(status) if matches!(status.code.as_u16(), 401 | 403) => break status,
                    // The followers notice if it lasts.
                    Err(_) => {}
                },
            }
        };
        self.running.clear();
        _ = self.shared.updates.send(Update::End(status)).await;
        pending().await
    }

    /// Follows each new cluster. Only a new list can tell the caller which objects have gone with a cluster.
    fn adopt(&mut self, selected: &[Cluster]) -> Result<(), Status> {
        let targets = self.read.targets(selected).unwrap_or_default();
        let names: BTreeSet<_> = targets.iter().map(|cluster| &cluster.name).collect();
        if let Some(gone) = self.names.iter().find(|name| !names.contains(name)) {
            return Err(lost(gone, &Failure::Unavailable("no longer selected".into())));
        }
        if targets.len() > WATCH_CLUSTERS || self.watches.resize(targets.len()).is_err() {
            return Err(Status::expired("the watch has no room for a new cluster: list again"));
        }
        for cluster in targets.iter().filter(|cluster| self.names.insert(cluster.name.clone())) {
            let source = Source::new(&self.query, &self.read, cluster);
            let follower = Follower { source, position: Position::Absent, shared: self.shared.clone() };
            let joined = Update::Moved(cluster.name.clone(), Position::Absent, Step::Silent);
            let follow = async move {
                _ = follower.shared.updates.send(joined).await;
                follower.run(None).await;
            };
            self.running.push(follow.boxed());
        }
        Ok(())
    }
}
