//! The agent's place in the fleet: its key, its join, and the identity that it stores.

pub mod reconciler;
pub(crate) mod state;
pub mod store;

#[cfg(test)]
mod tests;
