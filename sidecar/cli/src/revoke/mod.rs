//! `spokegate revoke`: revokes client certificates, undoes that by name, and lists what is revoked.

mod command;
mod input;
mod record;

pub(crate) use command::{Args, run};
pub(crate) use record::wait_until_enforced;
