//! Merged lists, in the order of the clusters' names: a gathered page with `limit`, and a stream without.

mod chunk;
mod lister;
mod page;
mod plan;
mod serve;
mod slice;
mod stream;
mod survey;
mod token;
mod writer;

pub use chunk::{Need, Source, Start};
pub use lister::Lister;
pub use serve::serve;
pub use survey::{PREFETCH_BYTES, agreed_kind, first_limit};
#[cfg(feature = "fuzz")]
pub use token::{Token, TokenKey};
