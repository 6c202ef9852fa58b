//! What the filter does with one response, on the agent and on the hub.

use super::codec::{Deflater, Error, Inflater};

/// On a request: the hub's wasm filter, which removes a caller's copy, lets the agent compress the response.
pub const OFFER: &str = "x-spokegate-compress";
/// On a response: the agent has compressed it. The value is its `Content-Length`, or [`NO_LENGTH`].
pub const DEFLATED: &str = "x-spokegate-deflated";
pub const NO_LENGTH: &[u8] = b"-";
const CONTENT_LENGTH: &str = "content-length";
/// A shorter body saves too little to be worth a compressor.
const MIN_LENGTH: u64 = 512;

#[derive(Clone, Copy)]
pub enum Headers {
    Request,
    Response,
}

/// Envoy's side of one HTTP stream.
pub trait Stream {
    /// The first value.
    fn header(&self, of: Headers, name: &str) -> Option<Vec<u8>>;
    /// Replaces every value. `None` removes the header.
    fn set_response_header(&self, name: &str, value: Option<&[u8]>);
    /// Takes the chunk of the response body that has just arrived.
    fn take_body(&self) -> Vec<u8>;
    fn put_body(&self, chunk: &[u8]);
}

#[derive(Clone, Copy)]
pub enum Role {
    Agent,
    Hub,
}

/// After an error the stream must be reset, so that the caller cannot take a part of the body for the whole.
pub enum Filter {
    AwaitingRequest(Role),
    AwaitingResponse(Role),
    Deflating(Deflater),
    Inflating { inflater: Inflater, bytes_left: Option<u64> },
    Inactive,
}

impl Filter {
    pub fn on_request_headers(&mut self, stream: &impl Stream) {
        *self = match *self {
            Self::AwaitingRequest(role) if stream.header(Headers::Request, OFFER).is_some() => {
                Self::AwaitingResponse(role)
            }
            _ => Self::Inactive,
        };
    }

    pub fn on_response_headers(&mut self, stream: &impl Stream, end: bool) -> Result<(), Error> {
        let has_body = !end && stream.header(Headers::Response, ":status").is_some_and(|status| status == b"200");
        *self = match std::mem::replace(self, Self::Inactive) {
            Self::AwaitingResponse(Role::Agent) => Self::start_deflating(stream, has_body),
            Self::AwaitingResponse(Role::Hub) => Self::start_inflating(stream, has_body)?,
            _ => Self::Inactive,
        };
        Ok(())
    }

    fn start_deflating(stream: &impl Stream, has_body: bool) -> Self {
        let length = stream.header(Headers::Response, CONTENT_LENGTH);
        let is_long = length.as_deref().is_none_or(|text| parse_length(text).is_some_and(|it| it >= MIN_LENGTH));
        if !has_body || !is_long || stream.header(Headers::Response, "content-encoding").is_some() {
            // The server may have set it.
            stream.set_response_header(DEFLATED, None);
            return Self::Inactive;
        }
        stream.set_response_header(CONTENT_LENGTH, None);
        stream.set_response_header(DEFLATED, Some(length.as_deref().unwrap_or(NO_LENGTH)));
        Self::Deflating(Deflater::default())
    }

    fn start_inflating(stream: &impl Stream, has_body: bool) -> Result<Self, Error> {
        let Some(stated) = stream.header(Headers::Response, DEFLATED) else { return Ok(Self::Inactive) };
        let bytes_left = parse_length(&stated);
        if !has_body || (bytes_left.is_none() && stated != NO_LENGTH) {
            return Err(Error::Malformed);
        }
        stream.set_response_header(DEFLATED, None);
        stream.set_response_header(CONTENT_LENGTH, bytes_left.map(|it| it.to_string()).as_deref().map(str::as_bytes));
        Ok(Self::Inflating { inflater: Inflater::default(), bytes_left })
    }

    pub fn on_response_body(&mut self, stream: &impl Stream, end: bool) -> Result<(), Error> {
        match self {
            Self::Deflating(deflater) => stream.put_body(&deflater.deflate(&stream.take_body())?),
            Self::Inflating { inflater, bytes_left } => {
                let chunk = inflater.inflate(&stream.take_body())?;
                // No codec checks this length, and an HTTP/1.1 caller would take more bytes for its next response.
                if let Some(left) = bytes_left {
                    *left = left.checked_sub(chunk.len() as u64).ok_or(Error::Length)?;
                }
                stream.put_body(&chunk);
            }
            _ => {}
        }
        if end { self.on_response_end() } else { Ok(()) }
    }

    pub fn on_response_end(&self) -> Result<(), Error> {
        if matches!(self, Self::Inflating { bytes_left: Some(1..), .. }) { Err(Error::Length) } else { Ok(()) }
    }
}

fn parse_length(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok().filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
}
