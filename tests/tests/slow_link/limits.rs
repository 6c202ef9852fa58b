//! What the hub does with answers that our agent would not send. A server of the test has the agent's certificate.

use std::time::Duration;

use anyhow::{Result, ensure};
use flate2::{Compress, Compression, FlushCompress};
use futures::{StreamExt, stream};
use http::Response;
use serde_json::json;
use spokegate_tests::*;

use crate::fixture::{DEMO, Spoke};

const BOMB_BYTES: usize = 32 << 20;

fn deflated(data: &[u8]) -> Vec<u8> {
    let mut output = Vec::with_capacity(data.len() + 1024);
    Compress::new(Compression::fast(), false).compress_vec(data, &mut output, FlushCompress::Sync).unwrap();
    output
}

#[tokio::test]
async fn the_hub_cuts_an_answer_past_the_ratio_or_its_length_and_inflates_only_what_it_asked_for() -> Result<()> {
    let spoke = Spoke::join("mock", Duration::ZERO).await?;
    let certificate = &spoke.cluster.agent.pod(0).xds("certificate")?[0]["tls_certificate"];
    let agent = Recorder::https(&Credential::from_xds(certificate)?)?;
    let respond = |path: &str, length: &'static str, body: Vec<u8>, ends: bool| {
        agent.respond(&format!("{DEMO}/{path}"), move |_| {
            let body = stream::iter([body.clone()]).chain(stream::pending().take(usize::from(!ends)));
            async move { Response::builder().header("x-spokegate-deflated", length).body(streamed(body)).unwrap() }
        });
    };
    respond("pods/good", "5", deflated(b"12345"), true);
    respond("secrets/good", "5", deflated(b"12345"), true);
    respond("pods/bomb", "-", deflated(&vec![0; BOMB_BYTES]), false);
    respond("pods/longer", "4", deflated(b"12345"), false);
    respond("pods/shorter", "6", deflated(b"12345"), true);
    respond("pods/corrupt", "-", vec![0xff; 100], false);
    respond("pods/unreadable", "five", deflated(b"12345"), false);
    spoke.set_spec(json!({"compression": "on", "transport": "direct", "direct": {"address": agent.address}})).await?;
    let is_served = || async {
        let response = spoke.get(format!("{DEMO}/pods/good")).send().await?;
        ensure!(response.text() == "12345" && response.header("content-length") == Some("5"), "{response:?}");
        Ok(())
    };
    eventually("the mock answers", is_served).await?;
    assert_eq!(spoke.get(format!("{DEMO}/secrets/good")).send().await?.body, deflated(b"12345"));
    // As an agent of the last release does, which ignores the offer.
    assert_eq!(spoke.get(format!("{DEMO}/pods/plain")).send().await?.ok()?["method"], "GET");

    let hub = spoke.fleet.hub.pod(0);
    for (name, cause) in [
        ("bomb", "it inflates to more than 32 times its size"),
        ("longer", "it does not have the length"),
        ("shorter", "it does not have the length"),
        ("corrupt", "it is not in the agents' format"),
        ("unreadable", "it is not in the agents' format"),
    ] {
        let alice = spoke.fleet.client().token(spoke.fleet.alice());
        for client in [alice.http2(), alice] {
            let outcome = client.get(format!("/mock{DEMO}/pods/{name}")).header("audit-id", name).send().await;
            let error = outcome.err().map_or("none".into(), |error| format!("{error:#}"));
            assert!(error.contains("broke") || error.contains("never got"), "{name}: {error}");
        }
        let line = format!("cut the compressed answer with the Audit-ID {name}: {cause}");
        eventually("the hub logs the cause", || async {
            ensure!(hub.envoy.log().contains(&line), "no {line:?}");
            Ok(())
        })
        .await?;
    }
    a_stalled_reader_holds_little(&spoke, &agent).await?;
    eventually("the mock still answers", is_served).await
}

/// The agent may send a whole window of 5 MiB, which must wait in hub Envoy as it came.
async fn a_stalled_reader_holds_little(spoke: &Spoke, agent: &Recorder) -> Result<()> {
    let mut block = deflated(&[0; 64 << 10]);
    while block.len() < 2 << 10 {
        block.extend([0, 0, 0, 0xff, 0xff]);
    }
    agent.respond(&format!("{DEMO}/pods/endless"), move |_| {
        let body = streamed(stream::repeat(block.clone()));
        async { Response::builder().header("x-spokegate-deflated", "-").body(body).unwrap() }
    });
    let hub = spoke.fleet.hub.pod(0);
    let statistic = async |name: &str| {
        let line = hub.envoy_admin(&format!("/stats?filter=^{name}$")).await?;
        anyhow::Ok(line.rsplit(' ').next().unwrap_or_default().trim().parse::<usize>()?)
    };
    let received = || statistic("cluster.agents-compressing.upstream_cx_rx_bytes_total");
    let (before, _unread) = (received().await?, spoke.get(format!("{DEMO}/pods/endless")).stream().await?);
    let buffered = eventually("the hub has most of a window", || async {
        let (received, buffered) =
            (received().await?, statistic("http.gateway.downstream_cx_tx_bytes_buffered").await?);
        ensure!(received - before > 4 << 20 && buffered > 0);
        Ok(buffered)
    });
    let buffered = buffered.await?;
    assert!(buffered < 32 << 20, "{buffered}");
    Ok(())
}
