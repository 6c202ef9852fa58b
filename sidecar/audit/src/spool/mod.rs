//! The spool: records on a replica's disk, from Envoy's access log until the store has them.
//!
//! Envoy appends to the last segment itself, so no crash of the sidecar or the fleet API loses a line. The sidecar
//! starts new segments and measures them ([`Rotation`]). The fleet API uploads them ([`Uploader`]): it fixes each
//! batch's range and name on disk first, and writes with a create-only put, so no repeated attempt doubles a record.

mod batch;
mod cursor;
mod dir;
mod events;
mod reader;
mod rotation;
mod started;
mod uploader;

pub use dir::SpoolDir;
pub use events::EventQueue;
pub use rotation::{Rotation, Usage};
pub use uploader::{Counters, Uploader};

#[cfg(test)]
mod tests;
