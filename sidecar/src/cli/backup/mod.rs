//! `spokegate backup`: saves all of the hub's state as one file.

mod command;
mod file;
mod objects;

pub use command::{Args, hub_settings, run};
pub use file::Backup;
pub use objects::{Kind, Objects, parse, to_dynamic};
