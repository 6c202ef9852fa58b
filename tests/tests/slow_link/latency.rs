//! What need not wait for the link. The tests hold back what flows towards the hub.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use spokegate_tests::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{sleep, timeout},
};

use crate::fixture::{SERVICE, SLOW, Spoke};

/// The agent's socket, TLS and HTTP/2 hold about 50 KiB of a download on a slow link, and over 300 KiB on a fast one.
const BYTES_AHEAD: usize = 100 << 10;
/// An attempt that gives up too early is only repeated.
const PATIENCE: Duration = Duration::from_secs(3);

async fn client_hellos(agent: &Pod) -> Result<u64> {
    let stats = agent.envoy_admin("/stats?filter=tls_inspector.tls_found$").await?;
    Ok(stats.split_once(": ").context("no such statistic")?.1.trim().parse()?)
}

#[tokio::test]
async fn a_new_connection_starts_its_handshake_without_waiting_for_the_agents_sidecar() -> Result<()> {
    let spoke = Spoke::join("dialled", Duration::ZERO).await?;
    let agent = spoke.cluster.agent.pod(0);
    let upgrade = || spoke.get(format!("{SERVICE}/")).upgrade("websocket");
    eventually("the Service answers", upgrade).await?;
    eventually("the agent's Envoy has the ClientHello, and the hub has heard nothing", || async {
        let before = client_hellos(&agent).await?;
        spoke.link.allow_to_hub(Some(0));
        let outcome = timeout(PATIENCE / 3, upgrade()).await;
        let after = client_hellos(&agent).await;
        spoke.link.allow_to_hub(None);
        ensure!(outcome.is_err() && after? > before);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_echo_waits_behind_little_of_a_download() -> Result<()> {
    let spoke = Spoke::join("busy", SLOW).await?;
    spoke.until_compressed(true).await?;
    let agent = spoke.cluster.agent.pod(0);
    let taken = || agent.metric("spokegate_tunnel_bytes_total{direction=\"from_cluster\"}");
    let attempt = || async {
        let mut terminal = spoke.get(format!("{SERVICE}/")).upgrade("websocket").await?;
        let mut download = spoke.get(format!("{SERVICE}/endless")).stream().await?;
        download.next_chunk().await?;
        spoke.link.allow_to_hub(Some(0));
        let mut stalled_at = 0.0;
        while std::mem::replace(&mut stalled_at, taken().await?) != stalled_at {
            sleep(PATIENCE / 10).await;
        }
        terminal.write_u8(7).await?;
        terminal.flush().await?;
        eventually_within(PATIENCE, "the agent's sidecar has the echo", || async {
            ensure!(taken().await? > stalled_at);
            Ok(())
        })
        .await?;
        spoke.link.allow_to_hub(Some(BYTES_AHEAD));
        ensure!(timeout(PATIENCE, terminal.read_u8()).await?? == 7);
        Ok(())
    };
    eventually("the echo passes the download", || async {
        let outcome = attempt().await;
        spoke.link.allow_to_hub(None);
        outcome
    })
    .await
}
