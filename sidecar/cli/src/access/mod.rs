//! `spokegate access`: temporary access, through the gateway and with no right on the hub's API server.

mod check;
mod command;
mod output;
mod wait;

pub(crate) use command::{Args, run};
