//! Joining by the cluster's own identity: a Spoke's `agentIssuer`, its keys, and the check of an agent's token.

mod key_cache;
mod spec;
mod token;

pub use key_cache::{FetchFailure, KeyCache};
pub use spec::AgentIssuer;
pub use token::{Expected, TokenError, verify};

#[cfg(test)]
mod tests;
