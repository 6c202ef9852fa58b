//! Merged lists, in the order of the clusters' names: a gathered page with `limit`, and a stream without.

mod chunk;
mod first_chunks;
mod lister;
mod page;
mod plan;
mod serve;
mod slice;
mod stream;
mod token;
mod writer;

pub use chunk::{Need, Source, Start};
pub use first_chunks::{PREFETCH_BYTES, agreed_kind, first_limit};
pub use lister::Lister;
pub use serve::serve;
#[cfg(feature = "fuzz")]
pub use token::{Token, TokenKey};
