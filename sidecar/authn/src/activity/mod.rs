//! When each user last authenticated, on any worker of any replica. A stream whose credential has
//! expired stays open while its user keeps authenticating.
//!
//! Replicas share this through a ConfigMap, and only for users who have such a stream, so ordinary
//! requests cause no writes.

mod reconciler;
mod table;

pub(crate) use reconciler::UserActivity;
pub use reconciler::start;
