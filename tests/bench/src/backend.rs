//! The Service that is measured. It does as little as a server can, so that proxy overhead dominates.

use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use spokegate_tests::{Body, Task, full, streamed};

static BLOCK: [u8; 256 << 10] = [0; _];

/// `/bytes/<n>` returns n bytes, `/count` counts those sent to it, and `/echo` upgrades.
pub fn start(address: SocketAddr) -> Result<(Task, SocketAddr)> {
    Task::listen(address, |stream| async {
        Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(handle)).with_upgrades().await?)
    })
}

/// A body of `length` zeros, streamed from a static block.
pub fn zeros(length: usize) -> Body {
    let block = move |start: usize| Bytes::from_static(&BLOCK[..BLOCK.len().min(length - start)]);
    streamed(stream::iter((0..length).step_by(BLOCK.len())).map(block))
}

async fn handle(mut request: Request<Incoming>) -> Result<Response<Body>> {
    let (path, head) = (request.uri().path(), Response::builder());
    if let Some(length) = path.strip_prefix("/bytes/") {
        let length: usize = length.parse()?;
        Ok(head.header(header::CONTENT_LENGTH, length).body(zeros(length))?)
    } else if path == "/count" {
        let mut length = 0;
        while let Some(frame) = request.body_mut().frame().await {
            length += frame?.data_ref().map_or(0, Bytes::len);
        }
        Ok(head.body(full(length.to_string()))?)
    } else if path == "/echo" {
        tokio::spawn(async {
            let (mut reader, mut writer) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await?));
            anyhow::Ok(tokio::io::copy(&mut reader, &mut writer).await?)
        });
        Ok(head
            .status(101)
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .body(full(""))?)
    } else {
        Ok(head.status(404).body(full(""))?)
    }
}
