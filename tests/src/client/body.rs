//! Bodies of the requests and responses that tests make.

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::HeaderMap;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn with_trailers(bytes: impl Into<Bytes>, trailers: &[(&str, &str)]) -> Body {
    let parse = |(name, value): &(&str, &str)| (name.parse().expect("a name"), value.parse().expect("a value"));
    let trailers: HeaderMap = trailers.iter().map(parse).collect();
    full(bytes).with_trailers(std::future::ready(Some(Ok(trailers)))).boxed_unsync()
}

/// A body of unknown length; each item is sent as it comes.
pub fn streamed(chunks: impl Stream<Item: Into<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk.into())))).boxed_unsync()
}
