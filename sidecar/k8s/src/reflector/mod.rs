//! Local copies of API objects, on channels that wake their readers only for a change.
//!
//! A [`WatchSpec`] names the objects, and gives a [`Reflector`] of them that outlives an outage of the
//! API server. Each part of the sidecar derives its state from mirrors, and hands it on by `publish`.

mod retries;
mod sync_state;
mod watch_spec;
mod writer;

pub use sync_state::{ObjectMap, Reflector, SyncState};
pub use watch_spec::WatchSpec;

#[cfg(test)]
mod tests;
