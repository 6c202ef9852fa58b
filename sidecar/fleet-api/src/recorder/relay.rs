//! Carries an upgraded stream between Envoy's two connections, and adds the notice.
//!
//! A half-close travels in the frames of `filter/half-close`, from the caller's connection to the agent. The agent
//! closes when all has been delivered, and only then does the relay close the caller's side.

use std::io::ErrorKind;

use bytes::Bytes;
use spokegate_frame as frame;
use tokio::{
    io::AsyncWriteExt,
    net::{
        UnixStream,
        unix::{ReadHalf, WriteHalf},
    },
};

use super::{
    decode::Insertion,
    recording::{Recording, Side},
};

/// It is allocated for each read, so an idle session holds no buffer.
const READ_BYTES: usize = 32 * 1024;

pub struct Peer {
    pub stream: UnixStream,
    /// What was read together with the HTTP head.
    pub unread: Bytes,
}

/// Without a `recording`, the bytes only pass.
pub async fn run(mut client: Peer, mut server: Peer, is_framed: bool, recording: Option<&Recording>) {
    let ((from_client, to_client), (from_server, to_server)) = (client.stream.split(), server.stream.split());
    let direction = |side| Direction { side, frames: is_framed.then(frame::Decoder::default), recording };
    let must_end = async {
        match recording {
            Some(recording) => recording.until_ended().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        _ = direction(Side::Client).copy(client.unread, from_client, to_server) => {}
        _ = direction(Side::Server).copy(server.unread, from_server, to_client) => {}
        () = must_end => {}
    }
}

struct Direction<'a> {
    side: Side,
    frames: Option<frame::Decoder>,
    recording: Option<&'a Recording>,
}

impl Direction<'_> {
    /// Returns when `from` is closed, or the recording ends the session.
    async fn copy(mut self, unread: Bytes, from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> Option<()> {
        let mut bytes = Vec::from(unread);
        loop {
            let outgoing = self.pass(bytes).await?;
            if to.write_all(&outgoing).await.is_err() {
                break;
            }
            drop(outgoing);
            bytes = read(&from).await?;
        }
        // The other direction has yet to deliver what that peer sent before it closed.
        loop {
            read(&from).await?;
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn pass(&mut self, bytes: Vec<u8>) -> Option<Vec<u8>> {
        let Some(recording) = self.recording else { return Some(bytes) };
        let had_ended = self.frames.is_some_and(|frames| frames.has_ended());
        let mut data = match &mut self.frames {
            Some(frames) => frames.decode(&bytes),
            None => bytes,
        };
        if let Some(Insertion { at, frame }) = recording.add(self.side, &data).await.ok()? {
            data.splice(at..at, frame);
        }
        let Some(frames) = &self.frames else { return Some(data) };
        let mut framed = Vec::with_capacity(data.len() + 8);
        frame::encode(&data, frames.has_ended() && !had_ended, &mut framed);
        Some(framed)
    }
}

/// `None` at the end.
async fn read(from: &ReadHalf<'_>) -> Option<Vec<u8>> {
    loop {
        from.readable().await.ok()?;
        let mut bytes = Vec::with_capacity(READ_BYTES);
        match from.try_read_buf(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return None,
            Ok(_) => return Some(bytes),
        }
    }
}
