//! Applies the agent's settings to the hub's service policy, and resolves the exposed Services.

mod address_resolver;
mod backend;
mod ca_bundle;
mod local_policy;
mod network;
mod raw_dial;
mod reconciler;
mod resolve;
mod resolved;
mod selection;
mod start;
mod watcher;

pub(crate) use reconciler::ServiceInputs;
pub(crate) use resolved::Resolved;
pub(crate) use start::start;

#[cfg(test)]
mod tests;
