//! Reads the exposed-services ConfigMap. Each entry is validated independently.

mod config_map;
mod entry;
mod error;
mod list;

pub use config_map::{Allowlist, EntryError, read};

#[cfg(test)]
mod tests;
