//! The fleet API: one query on many clusters, as the caller.

pub mod clusters;
