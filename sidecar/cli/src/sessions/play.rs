//! `spokegate sessions play`: shows a recording's output at its own pace.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
    time::Duration,
};

use anyhow::{Context, Result};
use spokegate_api::search::SearchEnd;
use tokio::time::{Instant, sleep_until};

use super::{
    escapes::{EscapeFilter, Keep},
    event::{CastLine, MARKER, OUTPUT},
};
use crate::{
    audit::{Answer, Next},
    terminal::{self, progress},
};

const MAX_MARKERS: usize = 10;
const MAX_PAUSE: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, clap::Args)]
pub struct Pace {
    /// How many times faster than it happened
    #[arg(long, default_value = "1", value_name = "FACTOR", value_parser = parse_speed)]
    speed: f64,
    /// Cut each pause to this, as in 500ms or 1h
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = parse_limit)]
    idle_time_limit: Duration,
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|speed| (0.01..=10_000.0).contains(speed)).ok_or("a speed is a number from 0.01 to 10000")
}

/// A bare number is seconds, as for asciinema.
fn parse_limit(text: &str) -> Result<Duration, &'static str> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    humantime::parse_duration(text).ok().or_else(seconds).ok_or("a limit is a duration, as in 500ms or 2s")
}

impl Pace {
    /// How long to wait for an event that came `seconds` after the one before.
    fn delay(self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds.max(0.0).min(self.idle_time_limit.min(MAX_PAUSE).as_secs_f64()) / self.speed)
    }
}

/// It downloads first, so that the gateway holds nothing for as long as someone watches.
pub async fn run(answer: Answer, pace: Pace) -> Result<SearchEnd> {
    let downloaded = progress("Fetching the recording", download(answer)).await;
    let (events, end) = downloaded.context("cannot keep the recording in a temporary file")?;
    let mut filter = EscapeFilter::new(Keep::Drawing);
    let played = tokio::select! {
        // First, so that the signal is caught before anything is drawn.
        biased;
        Ok(()) = tokio::signal::ctrl_c() => Ok(()),
        played = play(events, pace, &mut filter) => played,
    };
    if terminal::supports_ansi(&io::stdout()) {
        terminal::print(&filter.reset())?;
    }
    played.map(|()| end)
}

/// The file has no name, and goes with the process.
async fn download(mut answer: Answer) -> Result<(File, SearchEnd)> {
    let (mut file, mut markers) = (BufWriter::new(tempfile::tempfile()?), Vec::new());
    loop {
        match answer.next().await {
            Next::Item(CastLine::Event(time, code, data)) if code == OUTPUT => {
                serde_json::to_writer(&mut file, &(time, data))?;
                file.write_all(b"\n")?;
            }
            Next::Item(CastLine::Event(time, code, data)) if code == MARKER && markers.len() < MAX_MARKERS => {
                markers.push(format!("at {time:.0} s: {data}"));
            }
            Next::Item(_) | Next::Pause => {}
            Next::End(mut end) => {
                end.warnings.extend(markers);
                let mut file = file.into_inner()?;
                file.rewind()?;
                return Ok((file, end));
            }
        }
    }
}

async fn play(events: File, pace: Pace, filter: &mut EscapeFilter) -> Result<()> {
    let (mut due, mut last) = (Instant::now(), 0.0);
    for line in BufReader::new(events).lines() {
        let (time, data): (f64, String) = serde_json::from_str(&line?)?;
        due += pace.delay(time - last);
        last = time.max(last);
        // A timer takes a millisecond, which thousands of events that are due must not each wait.
        if due > Instant::now() {
            sleep_until(due).await;
        } else {
            tokio::task::yield_now().await;
        }
        terminal::print(&filter.apply(&data))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_cut_short_and_then_sped_up() {
        let pace = Pace { speed: parse_speed("4").unwrap(), idle_time_limit: parse_limit("2").unwrap() };
        let delays = [1.0, 3600.0, -1.0, f64::INFINITY, f64::NAN].map(|seconds| pace.delay(seconds).as_millis());
        assert_eq!(delays, [250, 500, 0, 500, 0]);
        assert!(["0", "-1", "NaN", "inf", "fast"].iter().all(|text| parse_speed(text).is_err()));
        assert_eq!((parse_limit("500ms"), parse_limit("-1").ok()), (parse_limit("0.5"), None));
    }
}
