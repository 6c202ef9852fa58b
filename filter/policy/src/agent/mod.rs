//! The agent role. It trusts the identity header because the listener accepts only the hub's client certificate.

mod access_groups;
mod decision;
mod http1;
mod identity_cache;
mod impersonate;
pub(crate) mod mapping;
mod origin;
mod service;

pub(crate) use decision::{decide, revalidate};
pub(crate) use identity_cache::MappedIdentityCache;
