//! Follows the keys of each OIDC issuer. Each has a task of its own, so none waits for another.

mod discovery;
mod keys;
mod reconciler;
mod rules;
mod tls;

pub(crate) use keys::KeySet;
pub(crate) use reconciler::Issuers;
pub use reconciler::{IssuerKeys, start};

#[cfg(test)]
mod tests;
