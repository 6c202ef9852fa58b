//! Reflectors: local caches of API objects, on watch channels that notify only on a change.
//!
//! A [`WatchSpec`] selects the objects, and starts a [`Reflector`] that keeps them through an API server outage. Each
//! component derives its state from reflectors, and passes it on with `publish`.

mod list_watch;
mod position;
mod source;
mod sync_state;
mod watch_backoff;
mod watch_spec;
mod writer;

pub use sync_state::{ObjectMap, Reflector, SyncState, is_forbidden};
pub use watch_spec::WatchSpec;

#[cfg(test)]
mod tests;
