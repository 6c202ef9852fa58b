//! Cuts a body into JSON values as it arrives, with one value in memory. `serde_json` then checks each value.

use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;

use crate::{
    clusters::Body,
    query::{
        failure::{Failure, NOT_JSON},
        limits::{OBJECT_BYTES, OBJECT_DEPTH},
        quota::Buffer,
    },
};

const LARGE_VALUE_BYTES: usize = 16 * 1024;

const TRUNCATED: Failure = Failure::Malformed("it ends too early");
const OBJECT_TOO_LARGE: Failure = Failure::TooLarge("an object has more than 4 MiB");

/// Finds the end of one value, over any number of calls with a growing prefix of it.
#[derive(Default)]
struct Scanner {
    /// Beyond the input, if that ends with a backslash.
    position: usize,
    depth: usize,
    in_string: bool,
}

impl Scanner {
    fn end_in(&mut self, bytes: &[u8]) -> Result<Option<usize>, Failure> {
        while self.position < bytes.len() {
            if self.in_string {
                let rest = &bytes[self.position..];
                let Some(found) = rest.iter().position(|&byte| byte == b'"' || byte == b'\\') else {
                    self.position = bytes.len();
                    break;
                };
                self.in_string = rest[found] == b'\\';
                self.position += found + if self.in_string { 2 } else { 1 };
                if !self.in_string && self.depth == 0 {
                    return Ok(Some(self.position));
                }
                continue;
            }
            match bytes[self.position] {
                b'"' => self.in_string = true,
                b'{' | b'[' if self.depth == OBJECT_DEPTH => return Err(Failure::TooLarge("it is nested too deeply")),
                b'{' | b'[' => self.depth += 1,
                // The end of a number or a literal.
                b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' if self.depth == 0 => return Ok(Some(self.position)),
                b'}' | b']' if self.depth == 1 => return Ok(Some(self.position + 1)),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            self.position += 1;
        }
        Ok(None)
    }
}

/// For a value that was read whole.
pub fn check_depth(value: &[u8]) -> Result<(), Failure> {
    Scanner::default().end_in(value.trim_ascii_start()).map(drop)
}

pub struct JsonReader {
    /// `None` after its end.
    body: Option<Body>,
    buffer: BytesMut,
    memory: Buffer,
    /// How many more bytes the body may have.
    remaining_bytes: u64,
}

impl JsonReader {
    pub fn new(body: Body, memory: Buffer, remaining_bytes: u64) -> Self {
        Self { body: Some(body), buffer: BytesMut::new(), memory, remaining_bytes }
    }

    pub fn remaining_bytes(&self) -> u64 {
        self.remaining_bytes
    }

    /// Whether there was more to read.
    async fn fill(&mut self) -> Result<bool, Failure> {
        if self.buffer.is_empty() {
            // An idle watch holds no buffer.
            self.buffer = BytesMut::new();
        }
        self.memory.resize(self.buffer.len())?;
        tokio::task::coop::consume_budget().await;
        let Some(body) = &mut self.body else { return Ok(false) };
        let Some(frame) = body.frame().await else {
            self.body = None;
            return Ok(false);
        };
        let data = frame.map_err(|_| Failure::Disconnected)?.into_data().unwrap_or_default();
        let rest = self.remaining_bytes.checked_sub(data.len() as u64);
        self.remaining_bytes = rest.ok_or(Failure::TooLarge("the list has more than 2 GiB"))?;
        self.buffer.extend_from_slice(&data);
        Ok(true)
    }

    /// The next byte that is not white space, or `None` at the end of the body.
    pub async fn peek(&mut self) -> Result<Option<u8>, Failure> {
        loop {
            self.buffer.advance(self.buffer.len() - self.buffer.trim_ascii_start().len());
            if !self.buffer.is_empty() || !self.fill().await? {
                return Ok(self.buffer.first().copied());
            }
        }
    }

    /// Consumes `byte`, if it comes next.
    pub async fn eat(&mut self, byte: u8) -> Result<bool, Failure> {
        let is_next = self.peek().await?.ok_or(TRUNCATED)? == byte;
        self.buffer.advance(usize::from(is_next));
        Ok(is_next)
    }

    pub async fn expect(&mut self, byte: u8) -> Result<(), Failure> {
        if self.eat(byte).await? { Ok(()) } else { Err(NOT_JSON) }
    }

    pub async fn value(&mut self) -> Result<Bytes, Failure> {
        self.peek().await?;
        let mut scanner = Scanner::default();
        loop {
            let end = scanner.end_in(&self.buffer)?;
            if end.unwrap_or(self.buffer.len()) > OBJECT_BYTES {
                return Err(OBJECT_TOO_LARGE);
            }
            if let Some(end) = end {
                let value = self.buffer.split_to(end).freeze();
                if end > LARGE_VALUE_BYTES {
                    // The rest would keep the whole allocation alive, and only its length is counted.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok(value);
            }
            if !self.fill().await? {
                return Err(TRUNCATED);
            }
        }
    }
}
