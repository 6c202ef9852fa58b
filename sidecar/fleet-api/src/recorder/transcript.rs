//! What is kept of each channel: events for output, resizes and perhaps input, and a digest of an archive.

use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use serde::Deserialize;
use serde_json::Value;
use spokegate_api::recording::Archive;
use spokegate_audit::recording::{Cast, Stream};
use spokegate_types::recording::Channel;

const MAX_STATUS_BYTES: usize = 4096;
const MAX_SIZE_BYTES: usize = 128;

pub struct Transcript {
    pub cast: Cast,
    pub bytes_in: u64,
    pub bytes_out: u64,
    has_keystrokes: bool,
    has_tty: bool,
    archive: Option<(Channel, Context, u64)>,
    status: Vec<u8>,
    /// The start of the next JSON object on the channel for resizes.
    size: Vec<u8>,
}

#[derive(Deserialize)]
struct TerminalSize {
    width: u16,
    height: u16,
}

impl Transcript {
    /// `archive` is the channel whose content is not kept.
    pub fn new(has_keystrokes: bool, has_tty: bool, archive: Option<Channel>) -> Self {
        let archive = archive.map(|channel| (channel, Context::new(&SHA256), 0));
        let (cast, status, size) = Default::default();
        Self { cast, bytes_in: 0, bytes_out: 0, has_keystrokes, has_tty, archive, status, size }
    }

    pub fn add(&mut self, at: Duration, channel: Channel, bytes: &[u8]) {
        let (stream, count) = match channel {
            Channel::Stdin => (Stream::Stdin, &mut self.bytes_in),
            Channel::Stdout => (Stream::Stdout, &mut self.bytes_out),
            Channel::Stderr => (Stream::Stderr, &mut self.bytes_out),
            Channel::Error => return self.status.extend(bytes.iter().take(MAX_STATUS_BYTES - self.status.len())),
            Channel::Resize if self.has_tty => return self.resize(at, bytes),
            Channel::Resize => return,
        };
        *count += bytes.len() as u64;
        match &mut self.archive {
            Some((carrier, digest, length)) if *carrier == channel => {
                digest.update(bytes);
                *length += bytes.len() as u64;
            }
            _ if stream == Stream::Stdin && !self.has_keystrokes => {}
            _ => self.cast.text(at, stream, bytes),
        }
    }

    /// Go's JSON ignores the case of a name.
    fn resize(&mut self, at: Duration, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'}') {
            self.size.extend(piece.iter().take(MAX_SIZE_BYTES - self.size.len()).map(u8::to_ascii_lowercase));
            if piece.ends_with(b"}")
                && let Ok(TerminalSize { width: width @ 1.., height: height @ 1.. }) =
                    serde_json::from_slice(&std::mem::take(&mut self.size))
            {
                self.cast.resize(at, width, height);
            }
        }
    }

    /// From the `Status` that versions 4 and 5 end with.
    pub fn exit_code(&self) -> Option<i32> {
        let status: Value = serde_json::from_slice(&self.status).ok()?;
        if status["status"] == "Success" {
            return Some(0);
        }
        let cause = status["details"]["causes"].as_array()?.iter().find(|cause| cause["reason"] == "ExitCode")?;
        cause["message"].as_str()?.parse().ok()
    }

    pub fn archive(&self) -> Option<Archive> {
        let (_, digest, bytes) = self.archive.clone()?;
        Some(Archive { bytes, sha256: hex::encode(digest.finish()) })
    }
}
