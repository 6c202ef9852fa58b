//! Responses: buffered, streamed or upgraded.

use std::fmt;

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::with_timeout;

pub type Upgraded = TokioIo<hyper::upgrade::Upgraded>;

pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl HttpResponse {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_slice(&self.body).with_context(|| format!("not JSON: {self:?}"))
    }

    /// The first value, if it is ASCII.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The JSON of a 2xx response.
    pub fn ok(&self) -> Result<Value> {
        self.success()?.json()
    }

    /// Fails unless the response is a 2xx, whatever its body.
    pub fn success(&self) -> Result<&Self> {
        ensure!((200..300).contains(&self.status), "expected success, got {self:?}");
        Ok(self)
    }

    /// The message of a Kubernetes `Status` with this code. Anything else is an error.
    pub fn status_message(&self, code: u16) -> Result<String> {
        ensure!(self.status == code, "expected {code}, got {self:?}");
        let media_type = self.header("content-type").unwrap_or_default();
        ensure!(media_type.starts_with("application/json"), "a Status is JSON, not {media_type:?}: {self:?}");
        let status = self.json()?;
        let well_formed = status["kind"] == "Status"
            && status["apiVersion"] == "v1"
            && status["status"] == "Failure"
            && status["code"] == code;
        ensure!(well_formed, "not a Status with the code {code}: {self:?}");
        let message = status["message"].as_str().filter(|message| !message.is_empty());
        message.map(Into::into).with_context(|| format!("a Status with no message: {self:?}"))
    }
}

impl fmt::Debug for HttpResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.2000}", self.status, self.text())
    }
}

/// A response whose body is read incrementally.
pub struct Streaming {
    pub status: u16,
    pub headers: HeaderMap,
    body: Incoming,
    unread: BytesMut,
    trailers: HeaderMap,
}

impl From<Response<Incoming>> for Streaming {
    fn from(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
            unread: BytesMut::new(),
            trailers: HeaderMap::new(),
        }
    }
}

impl Streaming {
    /// `None` at the end of the body.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        if self.unread.is_empty() { self.receive().await } else { Ok(Some(self.unread.split().freeze())) }
    }

    /// The end of the body is an error.
    pub async fn next_line(&mut self) -> Result<String> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                return Ok(String::from_utf8_lossy(&self.unread.split_to(end + 1)[..end]).into());
            }
            let chunk = self.receive().await?;
            let ended = || format!("the stream ended: {} {}", self.status, String::from_utf8_lossy(&self.unread));
            let chunk = chunk.with_context(ended)?;
            self.unread.extend_from_slice(&chunk);
        }
    }

    /// The next event of a watch.
    pub async fn next_json(&mut self) -> Result<Value> {
        let line = self.next_line().await?;
        serde_json::from_str(&line).with_context(|| format!("not JSON: {line}"))
    }

    /// Reads what is left.
    pub async fn collect(mut self) -> Result<HttpResponse> {
        while let Some(chunk) = self.receive().await? {
            self.unread.extend_from_slice(&chunk);
        }
        Ok(HttpResponse {
            status: self.status,
            headers: self.headers,
            body: self.unread.freeze(),
            trailers: self.trailers,
        })
    }

    async fn receive(&mut self) -> Result<Option<Bytes>> {
        while let Some(frame) = with_timeout("more of a body", self.body.frame()).await? {
            match frame.context("the stream broke")?.into_data() {
                Ok(data) => return Ok(Some(data)),
                Err(frame) => self.trailers.extend(frame.into_trailers().unwrap_or_default()),
            }
        }
        Ok(None)
    }
}

/// Checks that a few bytes come back as they were sent, as from a [`crate::Recorder`].
pub async fn echoes(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<()> {
    let sent: [u8; 16] = rand::random();
    stream.write_all(&sent).await?;
    stream.flush().await?;
    let mut received = [0; 16];
    with_timeout("an echo", stream.read_exact(&mut received)).await?.context("the upgraded stream broke")?;
    ensure!(received == sent, "sent {sent:?}, got back {received:?}");
    Ok(())
}
