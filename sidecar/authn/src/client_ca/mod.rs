//! The merged client CA: the CAs that client certificates are verified against.
//!
//! Each replica derives the bundle from the sources itself, so a change applies at once, without the leader. The merged
//! Secret exposes the result, and persists the last good state across restarts.

mod reconciler;
mod verifier;

pub use reconciler::{ClientTrust, start};
pub(crate) use verifier::ClientCertVerifier;

#[cfg(test)]
mod tests;
