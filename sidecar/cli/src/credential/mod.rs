//! `spokegate credential`: a client-go exec plugin.

mod command;
mod exec_info;
mod renewal;
mod token;

pub(crate) use command::{Args, print_if_current, renew_and_print};
