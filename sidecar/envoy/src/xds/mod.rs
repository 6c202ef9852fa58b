//! File-based xDS: writes Envoy's configuration, finds out what Envoy has accepted, and replaces what it rejects.

mod fallback;
mod file;
mod file_set;
mod version;
mod writer;

pub use writer::{CertificateVerdict, XdsWriter};

#[cfg(test)]
mod tests;
