//! Reading through the gateway: audit records, recordings and open streams, under hub RBAC.
//!
//! `scope` asks the filter which clusters the caller may read, `slots` bounds the reads, and `answer` streams one.

mod answer;
mod parameters;
mod scope;
mod serve;
mod slots;
mod streams;

pub use serve::AuditApi;
