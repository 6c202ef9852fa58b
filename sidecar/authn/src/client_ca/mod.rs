//! The merged client CA: which certificates callers may sign in with.
//!
//! Each replica derives the bundle from the sources itself, so a change is in force at once, with no
//! leader between. The merged Secret shows the result, and remembers last good state over a restart.

mod reconciler;
mod verifier;

pub use reconciler::{ClientTrust, start};
pub(crate) use verifier::ClientCertVerifier;

#[cfg(test)]
mod tests;
