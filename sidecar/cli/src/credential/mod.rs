//! `spokegate credential`: a client-go exec plugin.

mod command;
mod exec_info;
mod token;

pub(crate) use command::{Args, run};
