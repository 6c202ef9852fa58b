//! Reads the gateway's answer to a search, line by line, and fails unless its last line says that it is complete.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use spokegate_api::search::{SearchEnd, SearchLine};
use spokegate_types::names::ClusterName;

use crate::{
    client::root_cause,
    fleet_api::FleetApi,
    terminal::{self, escape_json, sanitize},
};

/// The gateway sends a line every few seconds, or after a review of rights that may take 20 s.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// No object in the store is larger.
const MAX_LINE_BYTES: usize = 10 << 20;
const OUTPUT_BYTES: usize = 64 * 1024;
const MAX_NAMED_CLUSTERS: usize = 10;

pub enum Next<T> {
    Item(T),
    /// Nothing may come for a while, so what is held back should be shown.
    Pause,
    /// A connection that broke off is among its reasons.
    End(SearchEnd),
}

pub struct Answer {
    body: Incoming,
    buffer: Vec<u8>,
    /// Where the next line begins.
    start: usize,
}

impl Answer {
    pub async fn open(api: &FleetApi, url: &str) -> Result<Self> {
        Ok(Self { body: api.open(url).await?, buffer: Vec::new(), start: 0 })
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Next<T> {
        match self.next_line().await {
            Ok(SearchLine::Item(item)) => Next::Item(item),
            Ok(SearchLine::Heartbeat {}) => Next::Pause,
            Ok(SearchLine::End(end)) => Next::End(end),
            Err(error) => Next::End(SearchEnd { incomplete: vec![format!("{error:#}")], ..SearchEnd::default() }),
        }
    }

    async fn next_line<T: DeserializeOwned>(&mut self) -> Result<SearchLine<T>> {
        let mut searched = self.start;
        loop {
            if let Some(length) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                let line = &self.buffer[std::mem::replace(&mut self.start, searched + length + 1)..searched + length];
                // serde's message would quote the line, at any length.
                return serde_json::from_slice(line).map_err(|_| anyhow!("the gateway sent a malformed line"));
            }
            self.buffer.drain(..std::mem::take(&mut self.start));
            searched = self.buffer.len();
            ensure!(searched <= MAX_LINE_BYTES, "the gateway sent a line of over {} MiB", MAX_LINE_BYTES >> 20);
            let frame = tokio::time::timeout(SILENCE_TIMEOUT, self.body.frame()).await.ok();
            match frame.context("the gateway has stopped answering")? {
                Some(Ok(frame)) => self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Some(Err(error)) => bail!("the gateway's answer broke off: {}", root_cause(&error)),
                None => bail!("the gateway's answer broke off"),
            }
        }
    }

    /// Prints each item as one line of JSON.
    pub async fn print_json(mut self) -> Result<SearchEnd> {
        let mut text = String::new();
        loop {
            match self.next::<Box<RawValue>>().await {
                Next::Item(item) => {
                    text.extend([&escape_json(item.get()), "\n"]);
                    if text.len() >= OUTPUT_BYTES {
                        terminal::print(&std::mem::take(&mut text))?;
                    }
                }
                Next::Pause => terminal::print(&std::mem::take(&mut text))?,
                Next::End(end) => return Ok(terminal::print(&text).map(|()| end)?),
            }
        }
    }
}

/// Says on standard error what an answer lacks. One that is incomplete is an error, so that no script takes it for all.
pub fn conclude(end: SearchEnd) -> Result<()> {
    if let Some(names) = &end.only_clusters {
        let named: Vec<_> = names.iter().take(MAX_NAMED_CLUSTERS).map(ClusterName::as_str).collect();
        let more =
            if names.len() > named.len() { format!(" and {} more", names.len() - named.len()) } else { "".into() };
        eprintln!("Searched only the clusters that you may read: {}{more}.", named.join(", "));
    }
    end.warnings.iter().for_each(|warning| eprintln!("warning: {}", sanitize(warning)));
    ensure!(end.incomplete.is_empty(), "the result is incomplete: {}", end.incomplete.join("; "));
    Ok(())
}
