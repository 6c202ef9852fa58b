//! Watches, bodies and upgrades are streamed, with no buffering and no timeout.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{SinkExt, channel::mpsc, stream};
use http::{Response, Version};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use spokegate_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{ECHO, Fixture};

/// Envoy's default route timeout is 15 s.
const PAST_ROUTE_TIMEOUT: Duration = Duration::from_secs(17);

#[tokio::test]
async fn a_watch_delivers_each_event_before_the_next_and_survives_idleness() -> Result<()> {
    let fixture = Fixture::get().await?;
    let path = "/cluster1/api/v1/namespaces/demo/configmaps?watch=true&fieldSelector=metadata.name%3Dticker";
    let [old, new] = fixture.both_versions();
    let mut watches = [old.get(path).stream().await?, new.get(path).stream().await?];
    let mut upgraded = old.get(format!("/cluster1{ECHO}/silent")).upgrade("websocket").await?;
    for tick in 0..10 {
        if tick == 9 {
            // The only fixed wait, since idleness is what is tested.
            tokio::time::sleep(PAST_ROUTE_TIMEOUT).await;
        }
        let (metadata, data) = (json!({"name": "ticker", "namespace": "demo"}), json!({"tick": tick.to_string()}));
        fixture
            .cluster
            .api
            .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
            .await?;
        for watch in &mut watches {
            assert_eq!(watch.next_json().await?["object"]["data"], data);
        }
    }
    echoes(&mut upgraded).await
}

/// Envoy's default stream idle timeout, five minutes, is too long to wait for; so query the running Envoys.
#[tokio::test]
async fn no_idle_timeout_of_ours_can_end_a_watch() -> Result<()> {
    let fixture = Fixture::get().await?;
    for pod in [fixture.fleet.hub.pod(0), fixture.cluster.agent.pod(0)] {
        let dump: Value = serde_json::from_str(&pod.envoy_admin("/config_dump").await?)?;
        let listeners = objects_with("filter_chains", &dump).into_iter();
        let on_tcp = listeners.filter(|listener| listener["address"]["socket_address"].is_object());
        let managers: Vec<&Value> = on_tcp.flat_map(|listener| objects_with("http_filters", listener)).collect();
        assert!(!managers.is_empty(), "{} serves no HTTP", pod.name);
        for manager in managers {
            assert_eq!(manager["stream_idle_timeout"], "0s", "{}", pod.name);
            assert_eq!(objects_with("max_stream_duration", manager).len(), 0, "{}", pod.name);
        }
    }
    Ok(())
}

fn objects_with<'a>(key: &str, value: &'a Value) -> Vec<&'a Value> {
    match value {
        Value::Object(object) if object.contains_key(key) => vec![value],
        Value::Object(object) => object.values().flat_map(|inner| objects_with(key, inner)).collect(),
        Value::Array(items) => items.iter().flat_map(|inner| objects_with(key, inner)).collect(),
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn bodies_stream_both_ways_at_once() -> Result<()> {
    let fixture = Fixture::get().await?;
    fixture.recorder().respond("/apis/duplex.example", |request| async { Response::new(request.boxed_unsync()) });
    for client in fixture.both_versions() {
        let (mut upload, chunks) = mpsc::unbounded::<String>();
        let mut answer = client.post("/cluster1/apis/duplex.example").body_stream(chunks).stream().await?;
        // Each line is sent only when the one before is back, so any buffer on the way would hang this.
        for number in 0..5 {
            upload.send(format!("line {number}\n")).await?;
            assert_eq!(answer.next_line().await?, format!("line {number}"));
        }
        drop(upload);
        assert_eq!(answer.next_chunk().await?.filter(|rest| !rest.is_empty()), None);
    }
    Ok(())
}

#[tokio::test]
async fn bodies_far_above_every_buffer_pass_whole() -> Result<()> {
    const MEBIBYTES: usize = 24;
    let fixture = Fixture::get().await?;
    // The odd length keeps the pattern from lining up with any frame.
    let pattern: Vec<u8> = (0..=250).collect();
    let chunk = Bytes::from(pattern.repeat((1 << 20) / pattern.len()));
    let whole = chunk.repeat(MEBIBYTES);
    let digest = hex::encode(Sha256::digest(&whole));
    let chunks = move || stream::iter(vec![chunk.clone(); MEBIBYTES]);
    let download = chunks.clone();
    fixture.recorder().respond("/apis/large.example", move |_| std::future::ready(Response::new(streamed(download()))));

    for client in fixture.both_versions() {
        let received = client.post(format!("/cluster1{ECHO}/large")).body_stream(chunks()).send().await?.ok()?;
        assert_eq!(received["bodySha256"], digest);
        let answer = client.get("/cluster1/apis/large.example").send().await?;
        assert!(answer.success()?.body == whole, "got {} bytes of {}", answer.body.len(), whole.len());
    }
    Ok(())
}

#[tokio::test]
async fn upgrades_pass_with_their_method_kept() -> Result<()> {
    let fixture = Fixture::get().await?;
    let own_token = fixture.fleet.passing_token("cluster1", "demo", "upgrader").await?;
    for (client, user) in [(fixture.alice.clone(), Some("alice")), (fixture.alice.token(own_token), None)] {
        for (method, protocol) in [("POST", "SPDY/3.1"), ("GET", "SPDY/3.1"), ("GET", "websocket")] {
            let call = client.request(method, format!("/cluster1{ECHO}/exec?stdin=true"));
            let mut stream = call.header("x-stream-protocol-version", "v4.channel.k8s.io").upgrade(protocol).await?;
            echoes(&mut stream).await?;

            let seen = fixture.recorder().last("/exec?stdin=true").context("not seen")?;
            assert_eq!((seen.method.as_str(), seen.version), (method, Version::HTTP_11));
            assert!(seen.header("upgrade").is_some_and(|name| name.eq_ignore_ascii_case(protocol)), "{seen:?}");
            assert_eq!(seen.header("x-stream-protocol-version"), Some("v4.channel.k8s.io"));
            assert_eq!(seen.header("impersonate-user"), user);
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_upgraded_stream_carries_bulk_both_ways() -> Result<()> {
    let fixture = Fixture::get().await?;
    let stream = fixture.alice.post(format!("/cluster1{ECHO}/copy")).upgrade("SPDY/3.1").await?;
    let (mut reader, mut writer) = tokio::io::split(stream);
    let sent = (0..=250).collect::<Vec<u8>>().repeat(32 << 10);
    let mut received = vec![0; sent.len()];
    let send = async { writer.write_all(&sent).await.and(writer.flush().await) };
    with_timeout("the echo", async { tokio::try_join!(send, reader.read_exact(&mut received)) }).await??;
    assert!(received == sent);
    Ok(())
}

/// A SPDY upgrade that became a GET on the way would be authorized by the verb `get`.
#[tokio::test]
async fn the_api_server_authorizes_an_upgrade_by_the_verb_that_was_sent() -> Result<()> {
    let fixture = Fixture::get().await?;
    let call = fixture.alice.post("/cluster1/api/v1/namespaces/default/pods/web/exec?command=true");
    let refusal =
        call.header("connection", "Upgrade").header("upgrade", "SPDY/3.1").send().await?.status_message(403)?;
    assert!(refusal.contains(r#"User "alice" cannot create resource "pods/exec""#), "{refusal}");
    Ok(())
}
