//! However an upgraded stream is closed, every byte arrives before the EOF.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Response;
use hyper_util::rt::TokioIo;
use spokegate_tests::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
    time::sleep,
};

use crate::Fixture;

/// More than the buffers on the way hold together.
const SIZE: usize = 24 << 20;
/// Longer than the second that Envoy gives a reader after a close.
const PAUSE: Duration = Duration::from_millis(1500);

/// The caller's end and the server's. The server tries to pose as an agent that frames the stream.
async fn upgraded(name: &str) -> Result<(Upgraded, Upgraded)> {
    let fixture = Fixture::get().await?;
    let (path, (sender, mut upgrades)) = (format!("/apis/close.example/{name}/"), mpsc::unbounded_channel());
    fixture.recorder().respond(&path, move |request| {
        let _ = sender.send(hyper::upgrade::on(request));
        let head = Response::builder().status(101).header("connection", "Upgrade").header("upgrade", "SPDY/3.1");
        let head = head.header("x-spokegate-framing", "1").header("x-spokegate-framing-offer", "1");
        std::future::ready(head.body(full("")).unwrap())
    });
    let call = fixture.alice.post(format!("/cluster1{path}")).header("x-spokegate-framing", "1");
    let caller = call.upgrade("SPDY/3.1").await?;
    let server = upgrades.recv().await.context("the server saw no upgrade")?.await?;
    assert_eq!(fixture.recorder().last(&path).context("not seen")?.header("x-spokegate-framing"), None);
    Ok((caller, TokioIo::new(server)))
}

fn payload() -> Vec<u8> {
    // The odd length keeps the pattern from lining up with any frame.
    (0..=250).collect::<Vec<u8>>().repeat(SIZE / 251)
}

async fn send_and_half_close(stream: &mut Upgraded, data: &[u8]) -> Result<()> {
    stream.write_all(data).await?;
    Ok(stream.shutdown().await?)
}

async fn send_and_close(mut stream: Upgraded) -> Result<()> {
    send_and_half_close(&mut stream, &payload()).await
}

/// Pauses in the last two thirds, where each buffer on the way is in turn the last to hold data.
/// These waits are what is tested.
async fn read_slowly(stream: &mut Upgraded) -> Result<()> {
    let mut received = Vec::new();
    for mebibytes in [9, 5, 4, 2, 2] {
        with_timeout("more data", (&mut *stream).take(mebibytes << 20).read_to_end(&mut received)).await??;
        sleep(PAUSE).await;
    }
    received.extend(read_to_end(stream).await?);
    ensure!(received == payload(), "got {} bytes of {}", received.len(), payload().len());
    Ok(())
}

async fn read_to_end(stream: &mut Upgraded) -> Result<Vec<u8>> {
    let mut received = Vec::new();
    with_timeout("the end of the stream", stream.read_to_end(&mut received)).await??;
    Ok(received)
}

#[tokio::test]
async fn a_slow_server_gets_every_byte_that_the_caller_sent_before_it_closed() -> Result<()> {
    let (caller, mut server) = upgraded("upload").await?;
    tokio::try_join!(send_and_close(caller), read_slowly(&mut server)).map(drop)
}

#[tokio::test]
async fn a_slow_caller_gets_every_byte_that_the_server_sent_before_it_closed() -> Result<()> {
    let (mut caller, server) = upgraded("download").await?;
    tokio::try_join!(send_and_close(server), read_slowly(&mut caller)).map(drop)
}

#[tokio::test]
async fn a_caller_that_has_half_closed_still_gets_the_whole_response() -> Result<()> {
    let (mut caller, mut server) = upgraded("caller-first").await?;
    send_and_half_close(&mut caller, b"question").await?;
    assert_eq!(read_to_end(&mut server).await?, b"question");
    tokio::try_join!(send_and_close(server), read_slowly(&mut caller)).map(drop)
}

#[tokio::test]
async fn a_server_that_has_half_closed_still_gets_the_whole_upload() -> Result<()> {
    let (mut caller, mut server) = upgraded("server-first").await?;
    send_and_half_close(&mut server, b"go on").await?;
    assert_eq!(read_to_end(&mut caller).await?, b"go on");
    tokio::try_join!(send_and_close(caller), read_slowly(&mut server)).map(drop)
}

/// On a fleet of its own, since it counts connections.
#[tokio::test]
async fn the_hub_releases_a_stream_that_both_peers_have_closed() -> Result<()> {
    let fleet = Fleet::builder().record_api("cluster1").start().await?;
    fleet.cluster("cluster1").recorder.as_ref().context("not recorded")?.echo(crate::ECHO);
    let call = fleet.client().token(fleet.alice()).get(format!("/cluster1{}", crate::ECHO));
    let mut caller = call.upgrade("websocket").await?;
    send_and_half_close(&mut caller, b"echo").await?;
    assert_eq!(read_to_end(&mut caller).await?, b"echo");
    eventually("the hub has closed the connection", async || {
        let stats =
            fleet.hub.pod(0).envoy_admin("/stats?filter=^http.gateway.downstream_cx_(upgrades_)?active$").await?;
        ensure!(stats.lines().count() == 2 && stats.lines().all(|line| line.ends_with(": 0")), "{stats}");
        Ok(())
    })
    .await
}
