//! AccessPolicies, AccessRequests and Locks.

mod decision;
mod requests;
