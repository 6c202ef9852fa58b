//! Entry points for the fuzz targets.

use bytes::Bytes;
use futures::executor::block_on;

use crate::hub::{proxy_protocol, upstream};

/// What is replayed to the agent, if `input` begins with a ClientHello that names a server.
pub fn hello(mut input: &[u8]) -> Option<Bytes> {
    block_on(upstream::read_hello(&mut input)).map(|hello| hello.bytes)
}

/// What was read past the header, if `input` begins with a PROXY header.
pub fn proxy_header(mut input: &[u8]) -> Option<Bytes> {
    block_on(proxy_protocol::read(&mut input)).ok().map(|(_, rest)| rest)
}
