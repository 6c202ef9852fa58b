//! A sidecar's Envoy: its bootstrap, the xDS writer, its admin interface, and the health and drain of the pod.

pub mod admin;
pub mod cluster;
pub mod drain;
pub mod health;
pub mod listener;
mod metrics;
pub mod pod;
pub mod resources;
pub mod state_dir;
pub mod template;
pub mod xds_writer;

#[cfg(test)]
mod tests;
