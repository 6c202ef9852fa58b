//! Any HTTP reaches a Service, and comes back, as it was sent.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, channel::mpsc, stream};
use http::Response;
use serde_json::json;
use sha2::{Digest, Sha256};
use spokegate_tests::{echoes, eventually, full, streamed};

use crate::{FIXTURE, url};

#[tokio::test]
async fn every_method_and_target_arrives_as_it_was_sent() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, url) = fixture.recorder("methods", json!({"access": "authenticated"})).await?;
    let target = "//a/%2F%2e%2E/../b;c?x=%zz&y=a+b&x=//";
    for client in [fixture.as_user("alice"), fixture.as_user("alice").http2()] {
        for method in ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "QUERY", "LIST"] {
            let call = client.request(method, format!("{url}{target}"));
            call.header("content-type", "text/plain").send().await?.success().context(method)?;
            let seen = recorder.requests().pop().context("no request")?;
            assert_eq!((seen.method.as_str(), seen.target.as_str()), (method, target));
        }
        assert_eq!(client.get(format!("{url}?q")).send().await?.ok()?["target"], "/?q");
    }
    Ok(())
}

#[tokio::test]
async fn each_server_sent_event_arrives_before_the_next_is_written() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, url) = fixture.recorder("events", json!({})).await?;
    let (events, body) = mpsc::unbounded::<String>();
    let body = Arc::new(Mutex::new(Some(body)));
    recorder.respond("/events", move |_| {
        let body = streamed(stream::iter(body.lock().unwrap().take()).flatten());
        async { Response::builder().header("content-type", "text/event-stream").body(body).unwrap() }
    });
    let mut stream = fixture.as_user("alice").get(format!("{url}/events")).stream().await?;
    for number in 0..3 {
        events.unbounded_send(format!("data: {number}\n\n"))?;
        assert_eq!([stream.next_line().await?, stream.next_line().await?], [format!("data: {number}"), "".into()]);
    }
    Ok(())
}

#[tokio::test]
async fn a_websocket_carries_bytes_both_ways() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, url) = fixture.recorder("socket", json!({})).await?;
    let call = fixture.as_user("alice").get(format!("{url}/chat")).header("sec-websocket-protocol", "chat");
    echoes(&mut call.upgrade("websocket").await?).await?;
    let seen = recorder.last("/chat").context("no request")?;
    assert_eq!((seen.header("sec-websocket-protocol"), seen.header("x-remote-user")), (Some("chat"), Some("alice")));
    Ok(())
}

#[tokio::test]
async fn a_real_grpc_server_answers_with_its_trailers() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    // The fleet's etcd is a gRPC server.
    fixture.create_service("grpc", fixture.etcd.address.port()).await?;
    fixture.list_service("grpc", json!({})).await?;
    let alice = fixture.as_user("alice").http2();
    let call = async |method: &str| {
        let call = alice.post(format!("{}/etcdserverpb.{method}", url("cluster1", "http:grpc")));
        // One message with no fields.
        call.header("content-type", "application/grpc").header("te", "trailers").body(vec![0; 5]).send().await
    };
    let answer = eventually("etcd gives its status", || async {
        let answer = call("Maintenance/Status").await?;
        answer.trailers.contains_key("grpc-status").then_some(()).with_context(|| format!("{:?}", answer.headers))?;
        Ok(answer)
    })
    .await?;
    assert_eq!(answer.trailers["grpc-status"], "0");
    assert_eq!(u32::from_be_bytes(answer.body[1..5].try_into()?) as usize, answer.body.len() - 5);

    let refused = call("KV/Range").await?;
    let mut fields = refused.headers;
    fields.extend(refused.trailers);
    assert_eq!(
        (&fields["grpc-status"], &fields["grpc-message"]),
        (&"3".parse()?, &"etcdserver: key is not provided".parse()?)
    );
    Ok(())
}

#[tokio::test]
async fn an_upload_far_larger_than_any_buffer_arrives_whole() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (_recorder, url) = fixture.recorder("upload", json!({})).await?;
    let chunk = Bytes::from_iter((0..1 << 20).map(|n: u32| (n % 251) as u8));
    let (chunks, mut digest) = (vec![chunk; 32], Sha256::new());
    chunks.iter().for_each(|chunk| digest.update(chunk));
    let received = fixture.as_user("alice").post(url).body_stream(stream::iter(chunks)).send().await?.ok()?;
    assert_eq!(
        (&received["bodyLength"], &received["bodySha256"]),
        (&json!(32 << 20), &json!(hex::encode(digest.finalize())))
    );
    Ok(())
}

#[tokio::test]
async fn compressed_bodies_and_a_services_own_errors_pass_untouched() -> Result<()> {
    /// `{}`, as gzip writes it.
    const GZIP: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab\xae\x05\0\x43\xbf\xa6\xa3\x02\0\0\0";
    let fixture = FIXTURE.get().await?;
    let (recorder, url) = fixture.recorder("gzip", json!({})).await?;
    recorder.respond("/broken", |_| async {
        Response::builder().status(503).header("content-encoding", "gzip").body(full(GZIP)).unwrap()
    });
    let alice = fixture.as_user("alice");
    let answer = alice.get(format!("{url}/broken")).header("accept-encoding", "gzip").send().await?;
    assert_eq!((answer.status, answer.header("content-encoding"), &*answer.body), (503, Some("gzip"), GZIP));
    assert_eq!(recorder.requests().iter().filter(|seen| seen.header("accept-encoding") == Some("gzip")).count(), 1);

    let received = alice.post(url).header("content-encoding", "gzip").body(GZIP).send().await?.ok()?;
    assert_eq!(received["bodySha256"], hex::encode(Sha256::digest(GZIP)));
    Ok(())
}
