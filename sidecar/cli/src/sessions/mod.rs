//! `spokegate sessions`: lists, plays and prints recordings.

mod command;
mod escapes;
mod event;
mod list;
mod play;

pub(crate) use command::{Args, run};
