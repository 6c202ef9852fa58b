//! Keystrokes on a schedule, beside a download that fills the link.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{interval, sleep},
};

use crate::route::Endpoint;

/// No keystroke waits for the echo of the last, so a stall counts for as long as it lasts.
const PERIOD: Duration = Duration::from_millis(10);
/// For the download to fill every buffer.
const LEAD: Duration = Duration::from_secs(1);

/// The time of each echo in ms, and the download's bytes a second meanwhile.
pub async fn beside_a_download(service: &Endpoint, time: Duration) -> Result<(Vec<f64>, f64)> {
    let (mut screen, mut keyboard) = tokio::io::split(service.call("GET", "/echo").upgrade("websocket").await?);
    let mut download = service.call("GET", &format!("/bytes/{}", 1 << 30)).stream().await?;
    let (received, count, epoch) = (Cell::new(0), time.div_duration_f64(PERIOD) as usize, Instant::now());
    let downloading = async {
        while let Some(chunk) = download.next_chunk().await? {
            received.set(received.get() + chunk.len());
        }
        bail!("the download ended with the status {}", download.status)
    };
    // Each keystroke is its own time.
    let typing = async {
        let mut ticks = interval(PERIOD);
        for _ in 0..count {
            ticks.tick().await;
            keyboard.write_all(&epoch.elapsed().as_secs_f64().to_be_bytes()).await?;
            keyboard.flush().await?;
        }
        anyhow::Ok(())
    };
    let reading = async {
        let mut echoes = Vec::new();
        while echoes.len() < count {
            let sent = screen.read_f64().await.context("the upgraded stream broke")?;
            echoes.push((epoch.elapsed().as_secs_f64() - sent) * 1e3);
        }
        anyhow::Ok(echoes)
    };
    let measuring = async {
        sleep(LEAD).await;
        let (start, before) = (Instant::now(), received.get());
        let ((), echoes) = tokio::try_join!(typing, reading)?;
        anyhow::Ok((echoes, (received.get() - before) as f64 / start.elapsed().as_secs_f64()))
    };
    tokio::select! {
        result = measuring => result,
        failure = downloading => failure,
    }
}
