//! Reads the exposed-services ConfigMap. Each entry stands or falls alone.

mod config_map;
mod entry;
mod list;

pub use config_map::{Allowlist, EntryError, read};

#[cfg(test)]
mod tests;
