//! Revoked client certificates.
//!
//! The hub stores them in the revocation Secret. `spokegate revoke` writes that Secret, and the hub copies into it
//! whatever users put in a ConfigMap. Only expiry or an undo by name removes an entry.

mod digests;
mod file;
mod record;
mod secret;

pub use digests::digests_of;
pub use file::{RevocationFile, RevocationFileError};
pub use record::{Revocation, Revocations};
pub use secret::{
    BACKUP_LABEL, CONFIG_MAP, RevocationState, RevocationStateError, SECRET, enforcing_replicas, read_all, to_secret,
};

#[cfg(test)]
mod tests;
