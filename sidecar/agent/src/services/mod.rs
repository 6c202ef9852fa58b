//! The agent's side: narrows what the hub exposes, and finds it in the cluster.

mod backend;
mod inputs;
mod narrowing;
mod network;
mod raw;
mod reconciler;
mod resolve;
mod resolved;
mod roots;
mod start;
mod watcher;

pub(crate) use inputs::AgentInputs;
pub(crate) use resolved::{Resolved, Upstream};
pub(crate) use start::start_agent;

#[cfg(test)]
mod tests;
