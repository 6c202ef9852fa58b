//! Local copies of API objects, on channels that wake their readers only for a change.
//!
//! A [`Selection`] names the objects, and gives a [`Mirror`] of them that outlives an outage of the
//! API server. Each part of the sidecar derives its state from mirrors, and hands it on by `publish`.

mod retries;
mod sync_state;
mod watch_spec;
mod writer;

pub use sync_state::{Mirror, Objects, Seen};
pub use watch_spec::Selection;

#[cfg(test)]
mod tests;
