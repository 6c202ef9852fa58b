//! Steady requests of every kind to every cluster, each of which must succeed without a retry.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use spokegate_tests::*;
use tokio::task::JoinSet;

use crate::probe::{Expect, Probe};

/// Between one caller's requests, which leaves CPU to the pods that are starting.
const REQUEST_INTERVAL: Duration = Duration::from_millis(100);
/// The minimum number of responses that each caller gets in each state of the fleet.
const ROUND: usize = 8;

#[derive(Default)]
struct Stats {
    /// By caller.
    answers: Vec<usize>,
    /// How often each error came.
    failures: BTreeMap<String, usize>,
}

#[derive(Default)]
pub struct Load {
    stats: Arc<Mutex<Stats>>,
    callers: JoinSet<()>,
}

impl Load {
    /// A caller that alternates between a persistent HTTP/2 connection and a new HTTP/1.1 one.
    pub fn add_requests(&mut self, cluster: &'static str, probe: &Probe, expect: Expect) {
        let (probe, note) = (probe.clone(), self.add_caller(format!("{} on {cluster}", probe.name)));
        self.callers.spawn(async move {
            let mut kept = PersistentConnection::new(&probe.client);
            for is_kept in [true, false].into_iter().cycle() {
                let answer = match is_kept {
                    true => kept.send(|client| probe.call(client, cluster)).await,
                    false => probe.call(&probe.client, cluster).send().await,
                };
                note(answer.and_then(|answer| expect.check(&answer)));
                tokio::time::sleep(REQUEST_INTERVAL).await;
            }
        });
    }

    /// A caller that opens a WebSocket to a Service that echoes, as `exec` and `port-forward` open theirs.
    pub fn add_upgraded_streams(&mut self, client: &Client, path: String) {
        let (client, note) = (client.clone(), self.add_caller(format!("a WebSocket to {path}")));
        self.callers.spawn(async move {
            loop {
                note(async { echoes(&mut client.get(&path).upgrade("websocket").await?).await }.await);
                tokio::time::sleep(REQUEST_INTERVAL).await;
            }
        });
    }

    /// Returns a callback that records each of the caller's outcomes.
    fn add_caller(&self, name: String) -> impl Fn(Result<()>) + use<> {
        let (stats, index) = (self.stats.clone(), self.callers.len());
        stats.lock().unwrap().answers.push(0);
        move |outcome| {
            let mut stats = stats.lock().unwrap();
            stats.answers[index] += 1;
            if let Err(error) = outcome {
                *stats.failures.entry(format!("{name}: {error:#}")).or_default() += 1;
            }
        }
    }

    /// Waits until every caller has had more responses, and fails if any so far was wrong.
    pub async fn check(&self, after: &str) -> Result<()> {
        let before = self.stats.lock().unwrap().answers.clone();
        eventually("every caller gets answers", || async {
            let stats = self.stats.lock().unwrap();
            ensure!(stats.answers.iter().zip(&before).all(|(now, before)| *now >= before + ROUND));
            Ok(())
        })
        .await?;
        let stats = self.stats.lock().unwrap();
        ensure!(stats.failures.is_empty(), "requests failed by the time that {after}: {:#?}", stats.failures);
        println!("{after}: {} requests so far, and none failed", stats.answers.iter().sum::<usize>());
        Ok(())
    }
}
