//! A request builder.

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::Stream;
use http::{HeaderValue, Method, Request, StatusCode, header, request::Builder};
use hyper_util::rt::TokioIo;
use serde_json::Value;

use super::{Body, Client, Connection, HttpResponse, Streaming, Upgraded, full, streamed};

pub struct Call {
    client: Client,
    head: Builder,
    body: Body,
}

impl Client {
    pub fn get(&self, target: impl AsRef<str>) -> Call {
        self.request(Method::GET, target)
    }

    pub fn post(&self, target: impl AsRef<str>) -> Call {
        self.request(Method::POST, target)
    }

    pub fn request(&self, method: impl AsRef<str>, target: impl AsRef<str>) -> Call {
        Call::new(self.clone(), method.as_ref(), target.as_ref())
    }
}

impl Call {
    fn new(client: Client, method: &str, target: &str) -> Self {
        let scheme = if client.ca_pem.is_some() { "https" } else { "http" };
        let uri = if client.http2 { format!("{scheme}://{}{target}", client.authority()) } else { target.into() };
        let mut head = Request::builder().method(method).uri(uri);
        if let Some(token) = &client.token {
            head = head.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        Self { client, head, body: full("") }
    }

    /// Adds a header, beside any of the same name.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.head = self.head.header(name, value.as_ref());
        self
    }

    pub fn body(self, bytes: impl Into<Bytes>) -> Self {
        Self { body: full(bytes), ..self }
    }

    pub fn body_stream(self, chunks: impl Stream<Item: Into<Bytes>> + Send + 'static) -> Self {
        Self { body: streamed(chunks), ..self }
    }

    /// For a body with trailers, say.
    pub fn any_body(self, body: Body) -> Self {
        Self { body, ..self }
    }

    pub fn json(self, value: &Value) -> Self {
        self.header("content-type", "application/json").body(value.to_string())
    }

    pub async fn send(self) -> Result<HttpResponse> {
        self.stream().await?.collect().await
    }

    pub async fn send_on(self, connection: &mut Connection) -> Result<HttpResponse> {
        self.stream_on(connection).await?.collect().await
    }

    /// Returns as soon as the response head arrives.
    pub async fn stream(self) -> Result<Streaming> {
        let mut connection = self.client.connect().await?;
        self.stream_on(&mut connection).await
    }

    pub async fn stream_on(self, connection: &mut Connection) -> Result<Streaming> {
        Ok(connection.send(self.into_request()?).await?.into())
    }

    /// Asks for `protocol`, such as `SPDY/3.1` or `websocket`, and fails unless the response is 101.
    pub async fn upgrade(self, protocol: &str) -> Result<Upgraded> {
        let mut call = self.header("connection", "Upgrade").header("upgrade", protocol);
        if protocol == "websocket" {
            call = call.header("sec-websocket-version", "13").header("sec-websocket-key", "c3Bva2VnYXRlIHRlc3RzLg==");
        }
        let response = call.client.connect().await?.send(call.into_request()?).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            bail!("no upgrade to {protocol}, but {:?}", Streaming::from(response).collect().await?);
        }
        Ok(TokioIo::new(hyper::upgrade::on(response).await?))
    }

    fn into_request(self) -> Result<Request<Body>> {
        let mut request = self.head.body(self.body)?;
        if !self.client.http2 {
            request.headers_mut().entry(header::HOST).or_insert(HeaderValue::try_from(self.client.authority())?);
        }
        Ok(request)
    }
}
