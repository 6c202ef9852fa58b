//! Revoked client certificates.
//!
//! The hub keeps its own record of them in a Secret. `spokegate revoke` writes that record, and the hub copies into it
//! whatever users put in a ConfigMap. Only expiry or an undo by name takes anything out.

mod file;
mod marks;
mod reconciler;
mod record;
mod secret;

pub use file::{FileError, RevocationFile};
pub(crate) use marks::marks_of;
pub(crate) use reconciler::RevocationReconciler;
pub use record::{Revocation, Revocations};
pub use secret::{RecordError, enforcing_replicas, read_all, to_secret};

/// The record.
pub const SECRET: &str = "spokegate-revocations";
/// Each of its keys holds certificates or CRLs, and is the name of a revocation.
pub const CONFIG_MAP: &str = "spokegate-revoked-certificates";

#[cfg(test)]
mod tests;
