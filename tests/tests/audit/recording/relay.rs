//! The way through the recorder changes neither the request that the cluster gets, nor how a stream ends.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Response;
use hyper_util::rt::TokioIo;
use serde_json::json;
use spokegate_tests::{kubelet::*, *};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
    time::sleep,
};

use super::fixture::*;

/// Longer than the second that Envoy gives a reader after a close.
const PAUSE: Duration = Duration::from_millis(1500);

/// The caller's end and the server's, of a session with no channel for a notice. An API server has no half-close.
async fn upgraded(pod: &str) -> Result<(Upgraded, Upgraded)> {
    let Fixture { fleet, alice, .. } = FIXTURE.get().await?;
    let (path, (sender, mut upgrades)) = (format!("{PODS}/{pod}/exec"), mpsc::unbounded_channel());
    fleet.cluster("cluster1").recorder.as_ref().context("not recorded")?.respond(&path, move |request| {
        let _ = sender.send(hyper::upgrade::on(request));
        let head = Response::builder().status(101).header("connection", "Upgrade").header("upgrade", "websocket");
        std::future::ready(head.body(full("")).unwrap())
    });
    let caller = alice.get(format!("/cluster1{path}?command=cat&stdin=1&stdout=1")).upgrade("websocket").await?;
    Ok((caller, TokioIo::new(upgrades.recv().await.context("the server saw no upgrade")?.await?)))
}

/// More than the buffers on the way hold together.
fn payload(channel: u8) -> Vec<u8> {
    websocket_frame(None, &[&[channel][..], &[b'x'; 50_021]].concat()).repeat(335)
}

async fn send_and_half_close(stream: &mut Upgraded, data: &[u8]) -> Result<()> {
    stream.write_all(data).await?;
    Ok(stream.shutdown().await?)
}

/// `first` half-closes, and is then slow to read what `second` sends before it closes. These waits are what is tested.
async fn delivers_all(mut first: Upgraded, mut second: Upgraded, channel: u8) -> Result<()> {
    let (short, long, mut received) = (websocket_frame(None, b"\x01go on"), payload(channel), Vec::new());
    send_and_half_close(&mut first, &short).await?;
    with_timeout("the half-close", second.read_to_end(&mut received)).await??;
    assert_eq!(std::mem::take(&mut received), short);
    let send = async {
        let mut closed_at_the_end = second;
        send_and_half_close(&mut closed_at_the_end, &long).await
    };
    let receive = async {
        for mebibytes in [6, 4, 2, 2, 1] {
            with_timeout("more data", (&mut first).take(mebibytes << 20).read_to_end(&mut received)).await??;
            sleep(PAUSE).await;
        }
        anyhow::Ok(with_timeout("the end", first.read_to_end(&mut received)).await??)
    };
    tokio::try_join!(send, receive)?;
    ensure!(received == long, "got {} bytes of {}", received.len(), long.len());
    Ok(())
}

#[tokio::test]
async fn after_a_half_close_a_slow_reader_gets_every_byte_in_either_direction() -> Result<()> {
    let ((caller, server), (uploader, receiver)) = (upgraded("download").await?, upgraded("upload").await?);
    tokio::try_join!(delivers_all(caller, server, STDOUT), delivers_all(receiver, uploader, STDIN))?;
    let Fixture { fleet, .. } = FIXTURE.get().await?;
    let record = records(fleet, "end", 1, |record| record["name"] == "download").await?.remove(0);
    let stored = Stored::finished(fleet, record["recording"].as_str().context("it names no recording")?).await?;
    assert_eq!(stored.events("o").len(), 335 * 50_021);
    assert!(stored.end["parts"].as_u64() > Some(8), "{}", stored.end);
    Ok(())
}

#[tokio::test]
async fn the_cluster_gets_the_same_request_as_without_recording() -> Result<()> {
    let Fixture { fleet, alice, .. } = FIXTURE.get().await?;
    let url = format!("{PODS}/same/exec?stdout=1&command={}", "x".repeat(60_000));
    let seen = async |cluster| {
        let cluster = fleet.cluster(cluster);
        let server = cluster.recorder.as_ref().context("not recorded")?;
        server.echo(&format!("{PODS}/same/"));
        let call = alice.post(format!("/{}{url}", cluster.name)).header("audit-id", "same").header("x-note", b"\xff");
        call.header("x-spokegate-recorded", "true").header("x-stream-protocol-version", V4).upgrade("SPDY/3.1").await?;
        let mut request = server.last("/same/").context("not seen")?;
        // Each agent has its own.
        request.headers.remove("authorization").context("no token")?;
        request.headers.remove("host");
        anyhow::Ok((request.method, request.target, request.headers))
    };
    let recorded = seen("cluster1").await?;
    assert_eq!((&*recorded.0, &recorded.2["impersonate-user"]), ("POST", &"alice".parse()?));
    let _unrecorded = super::required::CHANGING.lock().await;
    let (plain, differs) = (seen("changing").await?, |name: &&http::HeaderName| name.as_str().contains("cluster"));
    assert!((&plain.0, &plain.1) == (&recorded.0, &recorded.1));
    for name in plain.2.keys().chain(recorded.2.keys()).filter(|name| !differs(name)) {
        assert!(plain.2.get_all(name) == recorded.2.get_all(name), "{name}: {:?}, {:?}", plain.2, recorded.2);
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_of_the_cluster_passes_and_leaves_no_recording() -> Result<()> {
    let Fixture { fleet, .. } = with_pod("forbidden").await?;
    let call = fleet.client().token(fleet.hub_api.token("mallory")).get(format!("/cluster1{PODS}/forbidden/{CAT}"));
    let call = call.header("connection", "Upgrade").header("upgrade", "websocket").header("audit-id", "forbidden");
    assert!(call.send().await?.status_message(403)?.contains("User \"mallory\" cannot"));
    assert_eq!(end_record(fleet, "forbidden").await?.get("recording"), None);
    Ok(())
}

#[tokio::test]
async fn a_lock_ends_a_recorded_session_and_its_recording() -> Result<()> {
    let Fixture { fleet, .. } = with_pod("locked").await?;
    let api = &fleet.cluster("cluster1").api;
    api.bind(Some("demo"), "edit", "User", "system:serviceaccount:demo:locked").await?;
    let client = fleet.client().token(fleet.passing_token("cluster1", "demo", "locked").await?);
    let call = || client.get(format!("/cluster1{PODS}/locked/{CAT}"));
    let (session, id) = eventually("the binding counts", || recorded(call(), V4)).await?;
    let spec = json!({"users": ["system:serviceaccount:demo:locked"]});
    let lock =
        json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Lock", "metadata": {"name": "locked"}, "spec": spec});
    fleet.hub_api.apply(lock).await?;
    session.rest().await?;
    assert_eq!(Stored::finished(fleet, &id).await?.events("o"), "?");
    let record = records(fleet, "end", 1, |record| record["recording"] == id).await?.remove(0);
    assert!(record["signIn"] == "passThrough" && record["ended"].to_string().contains("locked out"), "{record}");
    Ok(())
}
