//! `spokegate doctor`: checks each hop of the request path, and stops at the first failure.

mod access;
mod admins;
mod args;
mod cluster;
mod command;
mod credential;
mod discovery;
mod finding;
mod gateway_state;
mod hops;
mod hub_view;
mod network;
mod probe;
mod report;
mod wording;

pub(crate) use args::Args;
pub(crate) use command::run;
