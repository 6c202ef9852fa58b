//! Connections that end at an awkward moment: a caller's half-close, and the API server's GOAWAY.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use http_body_util::BodyExt;
use spokegate_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{ECHO, Fixture};

#[tokio::test]
async fn a_get_is_answered_after_its_caller_has_half_closed() -> Result<()> {
    let Fixture { fleet, alice, .. } = Fixture::get().await?;
    alice.get(format!("/cluster1{ECHO}/warm")).send().await?.ok()?;
    for version in ["1.0", "1.1"] {
        let head = format!("HTTP/{version}\r\nHost: gateway\r\nAuthorization: Bearer {}\r\n\r\n", fleet.alice());
        let (mut stream, mut response) = (alice.dial().await?, Vec::new());
        stream.write_all(format!("GET /cluster1{ECHO}/half-closed {head}").as_bytes()).await?;
        stream.shutdown().await?;
        // It may close without a TLS close_notify.
        let _ = with_timeout("the gateway closes too", stream.read_to_end(&mut response)).await?;
        let response = String::from_utf8(response)?;
        assert!(
            response.starts_with(&format!("HTTP/{version} 200")) && response.contains("/half-closed"),
            "{response}"
        );
    }
    Ok(())
}

/// A GOAWAY refuses the streams that have crossed it. This refuses them at the last moment, and so every time.
#[tokio::test]
async fn a_write_that_the_api_server_refuses_unread_is_repeated_or_gets_retry_after() -> Result<()> {
    static REFUSALS: AtomicUsize = AtomicUsize::new(0);
    let fixture = Fixture::get().await?;
    fixture.recorder().respond("/apis/goaway.example", |request| async {
        let length = request.into_body().collect().await.map_or(0, |body| body.to_bytes().len());
        let mut response = http::Response::new(full(length.to_string()));
        if REFUSALS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok() {
            response.extensions_mut().insert(h2::Reason::REFUSED_STREAM);
        }
        response
    });
    let write = |refusals, length| {
        REFUSALS.store(refusals, Ordering::Relaxed);
        fixture.alice.http2().post("/cluster1/apis/goaway.example").body(vec![0; length]).send()
    };
    assert_eq!(write(2, 1 << 19).await?.ok()?, 1 << 19);
    for (refusals, length) in [(1, 1_400_000), (usize::MAX, 10)] {
        let answer = write(refusals, length).await?;
        assert!(answer.status_message(503)?.contains("unread"), "{answer:?}");
        assert_eq!(answer.header("retry-after"), Some("1"));
    }
    Ok(())
}
