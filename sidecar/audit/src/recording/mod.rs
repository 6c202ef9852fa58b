//! Recorded sessions: asciicast v2, in parts that are written while the session lasts.

mod cast;
pub mod paths;
mod spool;

pub use cast::{Cast, Stream, header};
pub use spool::{Bound, RecordingSpool, SpoolError};
