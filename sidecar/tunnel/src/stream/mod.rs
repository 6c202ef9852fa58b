//! One byte stream to a managed cluster, whatever carries it.
//!
//! Streams move whole chunks, so that a chunk read from a socket is the one that HTTP/2 frames, and
//! an idle stream holds no buffer.

mod adapters;
mod budget;
mod byte_stream;
mod pipe;
mod relay;

pub(crate) use adapters::{Http2, poll_chunk};
pub use budget::ReceiveBudget;
pub use byte_stream::ByteStream;
pub(crate) use pipe::{CHUNK_SIZE, Io, Pipe};
pub(crate) use relay::{RelayContext, relay};
