//! `spokegate backup`: saves all of the hub's state as one file.

mod command;
mod file;
mod objects;

pub(crate) use command::{Args, run};
pub(crate) use file::Backup;
pub(crate) use objects::{Kind, Objects, parse, to_dynamic};
