//! `spokegate doctor`: walks the path of a request, and stops at the first thing that is wrong.

mod access;
mod admins;
mod args;
mod cluster;
mod command;
mod credential;
mod discovery;
mod fleet;
mod hops;
mod identity;
mod network;
mod probe;
mod report;

pub(crate) use args::Args;
pub(crate) use command::run;
