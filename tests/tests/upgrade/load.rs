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

pub struct Load {
    tally: Arc<Mutex<Tally>>,
    _callers: JoinSet<()>,
}

impl Load {
    /// Each caller takes turns between a kept HTTP/2 connection and a new HTTP/1.1 one.
    pub fn start(probes: &[(Probe, Expect)], clusters: &[&'static str]) -> Self {
        let (tally, mut callers) = (Arc::<Mutex<Tally>>::default(), JoinSet::new());
        for (probe, expect) in probes {
            for &cluster in clusters {
                let (probe, expect, tally, index) = (probe.clone(), *expect, tally.clone(), callers.len());
                tally.lock().unwrap().answers.push(0);
                callers.spawn(async move {
                    let mut kept = KeptConnection::new(&probe.client);
                    for turn in 0_usize.. {
                        let answer = match turn % 2 {
                            0 => kept.send(|client| probe.call(client, cluster)).await,
                            _ => probe.call(&probe.client, cluster).send().await,
                        };
                        let outcome = answer.and_then(|answer| expect.check(&answer));
                        let outcome = outcome.map_err(|error| error.context(format!("{} on {cluster}", probe.name)));
                        tally.lock().unwrap().note(index, outcome);
                        tokio::time::sleep(PACE).await;
                    }
                });
            }
        }
        Self { tally, _callers: callers }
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

impl Tally {
    fn note(&mut self, caller: usize, outcome: Result<()>) {
        self.answers[caller] += 1;
        if let Err(error) = outcome {
            *self.failures.entry(format!("{error:#}")).or_default() += 1;
        }
    }
}
