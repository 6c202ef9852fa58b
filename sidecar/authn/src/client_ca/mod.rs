//! The merged client CA: the CAs that client certificates are verified against.
//!
//! Each replica derives the bundle from the sources itself, so a change applies at once, without the leader. The merged
//! Secret exposes the result, and persists the last good state across restarts.

mod constraints;
mod error;
mod normalize;
mod path;
mod reconciler;
mod verifier;

pub(crate) use error::ClientCertError;
pub use reconciler::{ClientTrust, start};
pub use verifier::subject_names;
pub(crate) use verifier::{ClientCertVerifier, Refusal};

#[cfg(test)]
mod tests;
