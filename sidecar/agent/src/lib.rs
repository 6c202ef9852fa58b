//! The agent sidecar. It starts in [`run`], joins the fleet, and applies what the hub sends on the control channel.

mod api_server_probe;
mod cluster_info;
mod control_server;
mod dialer;
pub mod enrolment;
mod envoy_config;
mod listed;
mod readiness_watch;
pub mod role_bindings;
pub mod run;
mod services;
mod tokens;
