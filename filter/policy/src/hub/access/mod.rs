//! AccessPolicies, approved AccessRequests and Locks, applied to requests and to open streams.
//!
//! `rules` has the decision, as pure functions of the names, the Spoke, the `index` and the time. `admission` applies
//! it to a request, `streams` to an open stream, and `check` explains it.

mod admission;
pub(super) mod cache;
mod check;
pub(super) mod index;
mod rules;
mod streams;

pub(crate) use admission::{admit, check_any_lock, check_fleet_lock, check_pass_through, hint};
pub(crate) use check::answer as answer_check;
pub(crate) use streams::{check_stream, recheck_caller};
