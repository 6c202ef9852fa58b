//! Finds the channels' bytes in the two directions of an exec or an attach. Frames may be split at any byte, and no
//! payload is buffered, whatever length its frame claims.

mod decoder;
mod output;
mod spdy;
mod spdy_headers;
#[cfg(test)]
mod tests;
mod websocket;

pub use decoder::Decoder;
pub use output::{Insertion, Notice};
#[cfg(any(test, feature = "fuzz"))]
pub use {spdy::Spdy, websocket::WebSocket};
