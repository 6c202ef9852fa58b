//! Agent identifiers: the URL query of apiserver-network-proxy's `--agent-identifiers`.

mod query;
mod table;

pub use query::{Identifier, IdentifierError, Identifiers, excerpt};
pub use table::{Claim, IdentifierTable, Leg};

#[cfg(test)]
mod tests;
