//! Certificates: issuing them, and reading bundles of them.

pub mod bundle;
pub mod issue;

use std::fmt;

/// A certificate chain, leaf first, and the leaf's private key.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyedChain {
    pub chain_pem: String,
    pub key_pem: String,
}

impl fmt::Debug for KeyedChain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedChain").field("chain_pem", &self.chain_pem).finish_non_exhaustive()
    }
}
