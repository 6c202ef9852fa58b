//! `spokegate revoke`: revokes client certificates, undoes that by name, and lists what is revoked.

mod command;
mod input;
mod record;

pub use command::{Args, run};
pub use record::{ready_replicas, wait_until_enforced};
