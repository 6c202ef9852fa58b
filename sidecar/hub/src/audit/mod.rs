//! The sidecar's part in the audit store: Envoy's access logs, the spool's bound, and the records of hub events.
//!
//! It has no credential for the store. The fleet API's container uploads what is written here.

mod access_logs;
mod observed;
mod observer;
mod snapshot;
mod spool;

pub use access_logs::access_logs;
pub use spool::start;

#[cfg(test)]
mod tests;
