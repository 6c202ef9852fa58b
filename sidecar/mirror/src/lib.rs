//! Local copies of API objects, on channels that wake their readers only for a change.
//!
//! A [`Selection`] names the objects, and gives a [`Mirror`] of them that outlives an outage of the
//! API server. Each part of the sidecar derives its state from mirrors, and hands it on by [`publish`].

mod channel;
mod follower;
mod retries;
mod seen;
mod selection;

pub use channel::{any_change, changed, latest, publish};
pub use seen::{Mirror, Objects, Seen};
pub use selection::Selection;

#[cfg(test)]
mod tests;
