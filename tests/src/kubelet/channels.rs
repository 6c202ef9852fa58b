//! The channels of exec and attach: either end of a WebSocket, or the server's end of SPDY.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compress, Compression, FlushCompress};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use crate::{Call, Upgraded, with_timeout};

pub const STDIN: u8 = 0;
pub const STDOUT: u8 = 1;
pub const STDERR: u8 = 2;
pub const ERROR: u8 = 3;
pub const RESIZE: u8 = 4;

pub struct Channels {
    stream: BufReader<Upgraded>,
    protocol: Protocol,
}

enum Protocol {
    WebSocket {
        mask: Option<[u8; 4]>,
        is_base64: bool,
    },
    /// The channel of each stream, by its id.
    Spdy(Vec<(u32, u8)>),
}

/// One binary message, whose `payload` begins with its channel.
pub fn websocket_frame(mask: Option<[u8; 4]>, payload: &[u8]) -> Vec<u8> {
    let mut frame = match payload.len() {
        length @ ..126 => vec![0x82, length as u8],
        length @ ..65536 => [&[0x82, 126][..], &(length as u16).to_be_bytes()].concat(),
        length => [&[0x82, 127][..], &(length as u64).to_be_bytes()].concat(),
    };
    let Some(mask) = mask else { return [&frame, payload].concat() };
    frame[1] |= 0x80;
    frame.extend(mask.into_iter().chain(payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key)));
    frame
}

impl Channels {
    /// As a WebSocket client.
    pub async fn open(call: Call, subprotocol: &str) -> Result<Self> {
        let stream = call.header("sec-websocket-protocol", subprotocol).upgrade("websocket").await?;
        Ok(Self::websocket(stream, subprotocol, Some([0x5a, 0x01, 0xc3, 0x7f])))
    }

    pub(super) fn websocket(stream: Upgraded, subprotocol: &str, mask: Option<[u8; 4]>) -> Self {
        let protocol = Protocol::WebSocket { mask, is_base64: subprotocol.contains("base64") };
        Self { stream: BufReader::new(stream), protocol }
    }

    /// Accepts a stream for each channel. client-go opens them in this order, so no header block is read.
    pub(super) async fn spdy(stream: Upgraded, channels: Vec<u8>) -> Result<Self> {
        let mut this = Self { stream: BufReader::new(stream), protocol: Protocol::Spdy(Vec::new()) };
        let (mut streams, mut zlib) = (Vec::new(), Compress::new(Compression::fast(), true));
        for channel in channels {
            let id = loop {
                if let (0x8003_0001, _, body) = this.spdy_frame().await? {
                    break u32::from_be_bytes(body[..4].try_into()?);
                }
            };
            let mut reply = Vec::with_capacity(64);
            reply.extend(id.to_be_bytes());
            zlib.compress_vec(&[0; 4], &mut reply, FlushCompress::Sync)?;
            this.write_spdy(0x8003_0002, 0, &reply).await?;
            streams.push((id, channel));
        }
        Ok(Self { protocol: Protocol::Spdy(streams), ..this })
    }

    pub async fn send(&mut self, channel: u8, data: &[u8]) -> Result<()> {
        let frame = match &self.protocol {
            Protocol::WebSocket { mask, is_base64: false } => websocket_frame(*mask, &[&[channel], data].concat()),
            Protocol::WebSocket { mask, .. } => {
                websocket_frame(*mask, format!("{channel}{}", BASE64_STANDARD.encode(data)).as_bytes())
            }
            Protocol::Spdy(streams) => {
                let (id, _) = *streams.iter().find(|it| it.1 == channel).context("the channel is not open")?;
                return self.write_spdy(id, 0, data).await;
            }
        };
        self.write(&frame).await
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(bytes).await?;
        Ok(self.stream.flush().await?)
    }

    /// The next bytes of some channel. None means that a SPDY client has closed it. The end of the stream is an error.
    pub async fn receive(&mut self) -> Result<(u8, Vec<u8>)> {
        loop {
            let received = match self.protocol {
                Protocol::WebSocket { is_base64, .. } => self.websocket_message(is_base64).await?,
                Protocol::Spdy(_) => self.spdy_data().await?,
            };
            if let Some(received) = received {
                return Ok(received);
            }
        }
    }

    /// Fails unless `channel` has exactly these bytes next, and no other channel has any.
    pub async fn expect(&mut self, channel: u8, expected: impl AsRef<[u8]>) -> Result<()> {
        let mut received = Vec::new();
        while received.len() < expected.as_ref().len() {
            let (of, data) = with_timeout("output", self.receive()).await??;
            anyhow::ensure!(of == channel, "channel {of} has {:?}", String::from_utf8_lossy(&data));
            received.extend(data);
        }
        anyhow::ensure!(received == expected.as_ref(), "got {:?}", String::from_utf8_lossy(&received));
        Ok(())
    }

    /// Sends input to `cat`, and waits for it to come back.
    pub async fn echoes(&mut self, text: impl AsRef<[u8]>) -> Result<()> {
        self.send(STDIN, text.as_ref()).await?;
        self.expect(STDOUT, text).await
    }

    /// Waits until the other end has closed or reset the connection, and returns what came before.
    pub async fn rest(mut self) -> Result<Vec<u8>> {
        let mut rest = Vec::new();
        with_timeout("the end of the session", self.stream.read_to_end(&mut rest)).await.map(|_| rest)
    }

    pub(super) async fn close(mut self) -> Result<()> {
        match &self.protocol {
            Protocol::WebSocket { .. } => self.write(&[0x88, 2, 0x03, 0xe8]).await?,
            Protocol::Spdy(streams) => {
                for (id, _) in streams.clone() {
                    self.write_spdy(id, 1, &[]).await?;
                }
            }
        }
        self.stream.shutdown().await?;
        self.rest().await.map(drop)
    }

    async fn websocket_message(&mut self, is_base64: bool) -> Result<Option<(u8, Vec<u8>)>> {
        let (opcode, second) = (self.stream.read_u8().await? & 0x0f, self.stream.read_u8().await?);
        let length = match second & 0x7f {
            126 => self.stream.read_u16().await?.into(),
            127 => self.stream.read_u64().await?,
            length => length.into(),
        };
        let mask = if second & 0x80 == 0 { Vec::new() } else { self.read(4).await? };
        let mut payload = self.read(length as usize).await?;
        payload.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, key)| *byte ^= key);
        anyhow::ensure!(opcode != 8, "the WebSocket is closed");
        Ok(match payload.split_first().filter(|(_, data)| opcode < 8 && !data.is_empty()) {
            Some((digit, text)) if is_base64 => Some((digit - b'0', BASE64_STANDARD.decode(text)?)),
            other => other.map(|(channel, data)| (*channel, data.into())),
        })
    }

    async fn spdy_data(&mut self) -> Result<Option<(u8, Vec<u8>)>> {
        let (id, flags, data) = self.spdy_frame().await?;
        let Protocol::Spdy(streams) = &self.protocol else { return Ok(None) };
        Ok(streams.iter().find(|it| it.0 == id && (flags == 1 || !data.is_empty())).map(|it| (it.1, data)))
    }

    async fn spdy_frame(&mut self) -> Result<(u32, u8, Vec<u8>)> {
        let (first, second) = (self.stream.read_u32().await?, self.stream.read_u32().await?);
        Ok((first, (second >> 24) as u8, self.read(second as usize & 0xff_ffff).await?))
    }

    async fn write_spdy(&mut self, first: u32, flags: u32, body: &[u8]) -> Result<()> {
        self.write(&[&first.to_be_bytes(), &(flags << 24 | body.len() as u32).to_be_bytes(), body].concat()).await
    }

    async fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        anyhow::ensure!(length <= 1 << 24, "a frame claims {length} bytes");
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).await?;
        Ok(bytes)
    }
}
