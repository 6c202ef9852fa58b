//! `spokegate open`: a reverse proxy on loopback that gives one Service an origin of its own.
//!
//! The Service's scripts run there, and each of their requests gets the user's credential. So `admission` lets only one
//! browser in, and `request` keeps every path within that Service.

mod admission;
mod command;
mod path;
mod proxy;
mod request;
mod response;

pub(crate) use command::{Args, run};
