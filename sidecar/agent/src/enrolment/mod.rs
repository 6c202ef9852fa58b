//! The agent's enrolment: its private key, joining the hub, and its stored identity.

mod join_token;
mod join_tunnels;
pub mod reconciler;
pub(crate) mod state;
pub mod store;

#[cfg(test)]
mod tests;
