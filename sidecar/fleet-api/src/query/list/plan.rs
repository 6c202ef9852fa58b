//! Which clusters a page asks, and for how many objects.
//!
//! The first page asks all of them. It needs each one's resourceVersion, since client-go takes that of the first page
//! for the whole list, and it learns about how many objects each has. A later page asks only those that should fill it.

use super::{chunk::Start, first_chunks::ChunkRequest, token::Token};
use crate::{
    clusters::Cluster,
    query::{
        failure::Failure,
        outcomes::Outcomes,
        resource_version::{Members, Position},
        response::Status,
    },
};

/// How many clusters a page asks if the fleet has changed, so that the token's estimates are of other clusters.
const CLUSTERS_WITHOUT_ESTIMATES: usize = 32;

/// For the cluster in place `index` to be on the page, those before it must share `limit`. Equal clusters then fill
/// the page in one round, and large ones send little more than a page's worth in all.
fn share(limit: usize, index: usize) -> usize {
    (limit / (index + 1)).max(limit.min(10))
}

pub fn first_page(targets: &[Cluster], limit: usize) -> Vec<ChunkRequest> {
    let request = |(index, cluster): (usize, &Cluster)| ChunkRequest {
        cluster: cluster.clone(),
        start: Start::Latest,
        limit: share(limit, index),
    };
    targets.iter().enumerate().map(request).collect()
}

/// A cluster that a continued list has yet to finish.
pub struct Pending {
    pub cluster: Cluster,
    pub start: Start,
    /// Its place in the token's estimates, unless the fleet has changed.
    pub slot: Option<usize>,
}

pub fn pending(targets: &[Cluster], token: &Token) -> Vec<Pending> {
    let positions = Members::of(targets.iter().map(|cluster| &cluster.name)).decode(&token.version);
    let positions = positions.filter(|positions| positions.len() == token.estimates.len());
    let mut pending = Vec::new();
    for (index, cluster) in targets.iter().enumerate().filter(|(_, it)| it.name.as_str() >= token.cluster.as_str()) {
        let begun = token.start().filter(|_| cluster.name.as_str() == token.cluster);
        let start = match (begun, positions.as_ref().map(|positions| &positions[index])) {
            (Some(start), _) => start,
            (None, None) => Start::Latest,
            (None, Some(Position::At(version))) if token.estimates[index] > 0 => Start::at(version),
            // It was empty, or an earlier page has left it out.
            (None, Some(_)) => continue,
        };
        pending.push(Pending { cluster: cluster.clone(), start, slot: positions.is_some().then_some(index) });
    }
    pending
}

/// Asks for a prefix of `pending`.
pub fn later_page(pending: &[Pending], token: &Token, limit: usize) -> Vec<ChunkRequest> {
    let (mut requests, mut room) = (Vec::new(), limit);
    for Pending { cluster, start, slot } in pending {
        let unknown = limit.div_ceil(CLUSTERS_WITHOUT_ESTIMATES);
        let estimate = slot.map_or(unknown, |slot| token.estimates[slot].max(1) as usize);
        let limit = room.min(share(limit, requests.len()).max(estimate));
        requests.push(ChunkRequest { cluster: cluster.clone(), start: start.clone(), limit });
        room = room.saturating_sub(estimate);
        if room == 0 {
            break;
        }
    }
    requests
}

/// Whatever the caller tolerates, it must learn that the rest of a half-listed cluster is gone.
pub fn check_not_expired(requests: &[ChunkRequest], outcomes: &Outcomes) -> Result<(), Status> {
    if let Some(ChunkRequest { cluster, start: Start::Continue(_), .. }) = requests.first()
        && outcomes.failure_of(&cluster.name) == Some(&Failure::Expired)
    {
        let cluster = &cluster.name;
        return Err(Status::expired(format!("the continue token is too old for {cluster}: list again without it")));
    }
    Ok(())
}

/// Takes the clusters that a page has left out from the list's version, so that a watch sends their objects anew. If
/// the fleet has changed, no watch can go on from the list, even if it changes back.
pub fn revise_version(targets: &[Cluster], token: &mut Token, outcomes: &Outcomes) {
    let members = Members::of(targets.iter().map(|cluster| &cluster.name));
    let Some(mut positions) = members.decode(&token.version) else {
        token.version = Members::of([].iter()).encode([].iter());
        return;
    };
    for name in outcomes.left_out() {
        if let Ok(index) = targets.binary_search_by(|cluster| cluster.name.cmp(name)) {
            positions[index] = Position::Absent;
        }
    }
    token.version = members.encode(positions.iter());
}

/// The half-listed cluster of `token`, if it is no longer among `targets`.
pub fn departed(targets: &[Cluster], token: &Token) -> Option<String> {
    let is_gone = token.start().is_some() && targets.iter().all(|cluster| cluster.name.as_str() != token.cluster);
    is_gone.then(|| format!("left out: the rest of {} (no longer selected)", token.cluster))
}

/// One warning from two.
pub fn join(first: Option<String>, second: Option<String>) -> Option<String> {
    first.into_iter().chain(second).reduce(|first, second| format!("{first}; {second}"))
}
