//! The lines of asciicast v2.

use serde::{Deserialize, de::IgnoredAny};

#[derive(Deserialize)]
#[serde(untagged)]
pub enum CastLine {
    /// The seconds since the start, the code, and the data.
    Event(f64, String, String),
    Header(IgnoredAny),
}

pub const OUTPUT: &str = "o";
/// The recorder says here what it has missed.
pub const MARKER: &str = "m";
