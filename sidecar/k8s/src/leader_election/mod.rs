//! Leader election on a `coordination.k8s.io` Lease, in which two leaders never act at once.
//!
//! A leader acts for 10 s from before it sent its last successful renewal. Another replica takes the Lease only after
//! it has seen it unchanged for 15 s. Each measures on its own clock, so clock skew does not matter.

mod candidate;
mod election;
mod observer;

pub use election::LeaderElection;
