//! The measurements of one call or one stream, which a load generator cannot make. Times are in ms.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use spokegate_tests::echoes;

use crate::{
    backend::zeros,
    load::valid_lengths,
    route::{Endpoint, LIST},
};

/// Far faster than anyone types, so that a short run has a 99th percentile.
const KEYSTROKE_PERIOD: Duration = Duration::from_millis(5);

async fn timed(work: impl Future<Output = Result<()>>) -> Result<f64> {
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

async fn repeated(time: Duration, mut once: impl AsyncFnMut() -> Result<f64>) -> Result<Vec<f64>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < time {
        times.push(once().await?);
    }
    Ok(times)
}

/// The time of each list, one after another on one connection.
pub async fn single_calls(api: &Endpoint, time: Duration) -> Result<Vec<f64>> {
    let lengths = valid_lengths(api, LIST).await?;
    let mut connection = api.client.connect().await?;
    let mut list = async || {
        let response = api.call("GET", LIST).send_on(&mut connection).await?;
        ensure!(response.status == 200 && lengths.contains(&response.body.len()), "an invalid response: {response:?}");
        Ok(())
    };
    repeated(time, async || timed(list()).await).await
}

/// The time of one list on a new connection, with the handshake.
pub async fn first_call(api: &Endpoint) -> Result<f64> {
    let mut length = 0;
    let time = timed(async { api.length_of(LIST).await.map(|got| length = got) }).await?;
    ensure!(api.length_of(LIST).await?.abs_diff(length) <= 1, "the first response had {length} bytes");
    Ok(time)
}

pub async fn download(service: &Endpoint, length: usize) -> Result<f64> {
    timed(async {
        let mut response = service.call("GET", &format!("/bytes/{length}")).stream().await?;
        let mut received = 0;
        while let Some(chunk) = response.next_chunk().await? {
            received += chunk.len();
        }
        ensure!(response.status == 200 && received == length, "got {} with {received} bytes", response.status);
        Ok(())
    })
    .await
}

pub async fn upload(service: &Endpoint, length: usize) -> Result<f64> {
    timed(async {
        let call = service.call("POST", "/count").header("content-length", length.to_string());
        let response = call.any_body(zeros(length)).send().await?;
        ensure!(
            response.status == 200 && response.text() == length.to_string(),
            "sent {length} bytes, and got {response:?}"
        );
        Ok(())
    })
    .await
}

/// The time of each echo on an upgraded stream, while downloads run beside it continuously.
pub async fn keystrokes(service: &Endpoint, download_length: usize, time: Duration) -> Result<Vec<f64>> {
    let mut terminal = service.call("GET", "/echo").upgrade("websocket").await?;
    let service = service.clone();
    // A task of its own, so that the client's reading delays no keystroke.
    let mut downloads = tokio::task::JoinSet::new();
    downloads.spawn(async move {
        loop {
            if let Err(error) = download(&service, download_length).await {
                return error;
            }
        }
    });
    let keystroke = async || {
        tokio::time::sleep(KEYSTROKE_PERIOD).await;
        timed(echoes(&mut terminal)).await
    };
    tokio::select! {
        times = repeated(time, keystroke) => times,
        Some(failure) = downloads.join_next() => Err(failure?),
    }
}
