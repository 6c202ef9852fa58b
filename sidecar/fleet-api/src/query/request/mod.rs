//! Reads the caller's request.

mod accept;
mod field_selector;
mod name;
mod options;
mod read;
mod route;

pub use accept::{Format, MediaType, RowObject, accepted};
pub use name::{Name, narrow};
pub use options::Options;
pub use read::{Read, Verb};
pub use route::{Document, Review, Route};
