//! What each Envoy worker of the hub tells its sidecar of the long-running requests that start and end on it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A worker that has an open stream reports at least this often.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);

/// The changes that the sidecar has not acknowledged. Applying one twice changes nothing.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StreamReport {
    /// From the last [`Registration`].
    pub worker: Option<u64>,
    /// It grows, so that a report which has timed out and arrives late is ignored.
    pub sequence: u64,
    pub started: Vec<StartedStream>,
    pub ended: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartedStream {
    pub stream: u32,
    /// Unix seconds.
    pub time: u64,
    /// The filter's fields of its audit record, each with a trailing comma.
    pub fields: Box<str>,
}

/// The response. With another id than the report's, the sidecar knows no stream of this worker.
#[derive(Debug, Serialize, Deserialize)]
pub struct Registration {
    pub worker: u64,
}
