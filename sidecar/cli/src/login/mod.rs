//! `spokegate login`: from a gateway's URL to a context for each cluster.

mod command;
mod issuer_choice;
mod trust;

pub(crate) use command::{Args, run};
