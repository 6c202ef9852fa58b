//! When each user last authenticated, on any worker of any replica. A stream whose credential has
//! expired goes on while its user still does.
//!
//! Replicas share this through a ConfigMap, and only for users who have such a stream, so ordinary
//! requests cause no writes.

mod reconciler;
mod table;

pub(crate) use reconciler::UserActivity;
pub use reconciler::start;
