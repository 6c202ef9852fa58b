//! Reads the store: searches its records, lists its recordings, and joins the parts of one.
//!
//! Each of these sends what it finds to a channel, and holds a bounded amount of memory whatever the store holds.

mod found;
mod matcher;
mod objects;
mod recordings;
mod records;
mod terms;
#[cfg(test)]
mod tests;
mod time_range;

pub use found::{Found, ReadError};
pub use recordings::{list_recordings, read_recording, recording_start};
pub use records::search_records;
pub use terms::Terms;
pub use time_range::{InvalidTime, TimeRange};
