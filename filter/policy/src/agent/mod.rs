//! The agent role. It believes the identity header because Envoy admits only the hub's certificate.

mod decision;
mod identity_cache;
mod impersonate;
pub(crate) mod mapping;
mod service;

pub(crate) use decision::{decide, revalidate};
pub(crate) use identity_cache::MappedIdentityCache;
