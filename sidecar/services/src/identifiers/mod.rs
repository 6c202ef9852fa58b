//! Agent identifiers: the URL query of apiserver-network-proxy's `--agent-identifiers`.

mod claims;
mod query;
mod table;

pub use query::{Identifier, IdentifierError, Identifiers, truncate};
pub use table::{DialKind, IdentifierTable, SpokeIdentifiers};

#[cfg(test)]
mod tests;
