//! Certificates: issuing them, and reading bundles of them.
//!
//! Each half has a `Certificate` of its own. That of [`bundle`] takes whatever CA a user brings, and
//! sorts by digest. That of [`issue`] is read for its role and names, and knows when to renew it.

pub mod bundle;
pub mod issue;
mod pem;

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
