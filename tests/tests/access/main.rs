//! AccessPolicies, AccessRequests and Locks.

mod bindings;
mod decision;
mod requests;
