//! What both decoders give their caller.

use spokegate_types::recording::Channel;

/// Takes the next bytes of a channel.
pub type Sink<'a> = &'a mut dyn FnMut(Channel, &[u8]);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("the stream cannot be decoded: {0}")]
pub struct Undecodable(pub &'static str);

/// The line that tells the caller of the recording.
pub struct Notice {
    pub channel: Channel,
    pub line: String,
}

/// The frame with the notice, and where it fits into the server's bytes.
#[derive(Debug, PartialEq)]
pub struct Insertion {
    pub at: usize,
    pub frame: Vec<u8>,
}

/// What a server writes on a channel that is not its own is recorded as output, in case the client reads it.
pub fn server_channel(channel: Option<Channel>) -> Channel {
    channel.filter(|it| matches!(it, Channel::Stderr | Channel::Error)).unwrap_or(Channel::Stdout)
}
