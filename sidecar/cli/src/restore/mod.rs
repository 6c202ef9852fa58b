//! `spokegate restore`: recreates missing hub state from a backup, and keeps newer state.

mod access;
mod ca;
mod command;
mod installation;
mod plan;
mod step;

pub(crate) use command::{Args, run};

#[cfg(test)]
mod tests;
