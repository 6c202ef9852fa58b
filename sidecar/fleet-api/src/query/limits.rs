//! The deadlines and bounds of a query. `docs/reference/fleet-query.md` states each.

use std::time::Duration;

pub const MIB: usize = 1 << 20;

/// How long the clusters of one get, page or watch have to answer, all at once.
pub const DEADLINE: Duration = Duration::from_secs(10);
/// Shorter, because kubectl reads two such documents before its real request.
pub const DISCOVERY_DEADLINE: Duration = Duration::from_secs(5);

/// etcd stores at most 1.5 MiB, which JSON can double.
pub const OBJECT_BYTES: usize = 4 * MIB;
/// Far deeper than any CRD's schema, and within what Go's and Python's parsers take.
pub const OBJECT_DEPTH: usize = 500;

/// Of one cluster's unfinished answers to all callers. Below one caller's share, so that it cannot use that up.
pub const CLUSTER_BUFFER_BYTES: usize = 32 * MIB;

/// Each event carries about 5 bytes for each cluster.
pub const WATCH_CLUSTERS: usize = 500;

/// What one caller, or the whole process, may use at once.
#[derive(Clone, Copy)]
pub struct Share {
    pub queries: usize,
    /// Requests that a cluster has not answered yet.
    pub requests: usize,
    /// Watches on clusters.
    pub watches: usize,
    /// Memory that a query cannot do without. Past it, the query gets a 429.
    pub buffer_bytes: usize,
    /// Memory for answers that wait for their turn. Past it, those clusters are asked again later.
    pub prefetch_bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub caller: Share,
    pub process: Share,
    /// Of one cluster in one list. Kubernetes is built for 150,000 pods.
    pub cluster_objects: u64,
    pub cluster_bytes: u64,
    /// A page ends early at this size. 500 large pods fit.
    pub page_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // Legacy discovery asks for each of a few hundred groups at once.
            caller: Share {
                queries: 500,
                requests: 500,
                watches: 5_000,
                buffer_bytes: 48 * MIB,
                prefetch_bytes: 32 * MIB,
            },
            process: Share {
                queries: 4_000,
                requests: 2_000,
                watches: 15_000,
                buffer_bytes: 96 * MIB,
                prefetch_bytes: 64 * MIB,
            },
            cluster_objects: 1_000_000,
            cluster_bytes: 2 << 30,
            page_bytes: 8 * MIB,
        }
    }
}
