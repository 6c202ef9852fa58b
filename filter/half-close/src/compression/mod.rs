//! An HTTP filter that compresses one response body between the two Envoys, and gives the caller the original.
//!
//! ```text
//! caller - hub's HCM - [inflate] ... [deflate] - agent's HCM - API server
//! ```
//!
//! The hub's wasm filter decides which requests get it. Envoy's own compressor and decompressor do not fit: they drop
//! the `ETag` and the length, add trailers, and past their ratio they drop data in silence and leave the stream open.

mod codec;
mod filter;
#[cfg(test)]
mod tests;

#[cfg(not(test))]
pub use codec::Error;
#[cfg(not(test))]
pub use filter::{Filter, Headers, Role, Stream};
