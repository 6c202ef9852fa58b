//! Envoy's configuration: what it should be, how it gets there, and whether Envoy took it.

pub mod admin;
pub mod agent;
mod cluster;
pub mod hub;
mod listener;
pub mod metrics;
pub mod publisher;
mod resources;
mod template;

#[cfg(test)]
mod tests;
