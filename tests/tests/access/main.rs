//! AccessPolicies, AccessRequests and Locks.

mod decision;
