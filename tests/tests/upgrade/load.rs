//! Steady requests of every kind to every cluster, each of which must get its answer at the first try.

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
const PACE: Duration = Duration::from_millis(100);
/// How many answers each caller gets in each state of the fleet, at least.
const ROUND: usize = 8;

#[derive(Default)]
struct Tally {
    /// By caller.
    answers: Vec<usize>,
    /// How often each error came.
    failures: BTreeMap<String, usize>,
}

#[derive(Default)]
pub struct Load {
    tally: Arc<Mutex<Tally>>,
    callers: JoinSet<()>,
}

impl Load {
    /// A caller that takes turns between a kept HTTP/2 connection and a new HTTP/1.1 one.
    pub fn add_requests(&mut self, cluster: &'static str, probe: &Probe, expect: Expect) {
        let (probe, note) = (probe.clone(), self.add_caller(format!("{} on {cluster}", probe.name)));
        self.callers.spawn(async move {
            let mut kept = KeptConnection::new(&probe.client);
            for is_kept in [true, false].into_iter().cycle() {
                let answer = match is_kept {
                    true => kept.send(|client| probe.call(client, cluster)).await,
                    false => probe.call(&probe.client, cluster).send().await,
                };
                note(answer.and_then(|answer| expect.check(&answer)));
                tokio::time::sleep(PACE).await;
            }
        });
    }

    /// A caller that opens a WebSocket to a Service that echoes, as `exec` and `port-forward` open theirs.
    pub fn add_upgraded_streams(&mut self, client: &Client, path: String) {
        let (client, note) = (client.clone(), self.add_caller(format!("a WebSocket to {path}")));
        self.callers.spawn(async move {
            loop {
                note(async { echoes(&mut client.get(&path).upgrade("websocket").await?).await }.await);
                tokio::time::sleep(PACE).await;
            }
        });
    }

    /// Returns what notes each of the caller's outcomes.
    fn add_caller(&self, name: String) -> impl Fn(Result<()>) + use<> {
        let (tally, index) = (self.tally.clone(), self.callers.len());
        tally.lock().unwrap().answers.push(0);
        move |outcome| {
            let mut tally = tally.lock().unwrap();
            tally.answers[index] += 1;
            if let Err(error) = outcome {
                *tally.failures.entry(format!("{name}: {error:#}")).or_default() += 1;
            }
        }
    }

    /// Waits until every caller has had more answers, and fails if any answer so far was wrong.
    pub async fn check(&self, after: &str) -> Result<()> {
        let before = self.tally.lock().unwrap().answers.clone();
        eventually("every caller gets answers", || async {
            let tally = self.tally.lock().unwrap();
            ensure!(tally.answers.iter().zip(&before).all(|(now, before)| *now >= before + ROUND));
            Ok(())
        })
        .await?;
        let tally = self.tally.lock().unwrap();
        ensure!(tally.failures.is_empty(), "requests failed by the time that {after}: {:#?}", tally.failures);
        println!("{after}: {} requests so far, and none failed", tally.answers.iter().sum::<usize>());
        Ok(())
    }
}
