//! The Spoke controller, which runs one `SpokeReconciler` for each Spoke.

mod agent_config;
mod agent_health;
mod control_client;
pub(crate) mod controller;
mod join_secret;
mod reconciler;
pub(crate) mod rejections;
mod role_index;
mod schedule;
mod status;
mod status_writer;
