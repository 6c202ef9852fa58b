//! Fetches and refreshes the JWKS of each OIDC issuer, in one task per issuer so that none blocks another.

mod discovery;
mod keys;
mod reconciler;
mod tls;
mod validation;

pub(crate) use keys::KeySet;
pub(crate) use reconciler::Issuers;
pub use reconciler::{IssuerKeys, start};

#[cfg(test)]
mod tests;
