//! `spokegate restore`: brings back what a hub has lost, and keeps what it has gained since the backup.

mod authorities;
mod command;
mod installation;
mod plan;
mod step;

pub(crate) use command::{Args, run};

#[cfg(test)]
mod tests;
