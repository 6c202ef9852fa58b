//! `spokegate doctor`: checks each hop of the request path, and stops at the first failure.

mod access;
mod admins;
mod args;
mod cluster;
mod command;
mod credential;
mod discovery;
mod hops;
mod network;
mod probe;
mod report;

pub(crate) use args::Args;
pub(crate) use command::run;
