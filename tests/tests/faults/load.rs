//! Steady reads and writes, which record each failure and retry nothing that may have been sent.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use spokegate_tests::*;
use tokio::task::JoinSet;

use crate::{
    fixture::{CONFIG_MAPS, Fixture, service},
    mode::sized,
};

/// Between one caller's requests, to leave CPU for the pods that are starting.
const REQUEST_INTERVAL: Duration = Duration::from_millis(10);
/// Gives each write in this process a unique path.
static SEQUENCE: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
struct Stats {
    successes: usize,
    /// For each caller, since its last failure.
    runs: Vec<usize>,
    failures: Vec<Failure>,
}

#[derive(Debug)]
pub struct Failure {
    pub began: Instant,
    pub error: String,
}

pub struct Load {
    stats: Arc<Mutex<Stats>>,
    _callers: JoinSet<()>,
}

impl Load {
    /// Half the callers keep an HTTP/2 connection, as controllers do. The rest connect anew each time.
    pub async fn start(client: &Client) -> Result<Self> {
        let count = sized(4, 8);
        let stats = Arc::new(Mutex::new(Stats { runs: vec![0; count], ..Stats::default() }));
        let mut callers = JoinSet::new();
        for index in 0..count {
            let keeps = index % 2 == 0;
            let (client, stats) = (if keeps { client.http2() } else { client.clone() }, stats.clone());
            callers.spawn(async move {
                let mut kept = None;
                loop {
                    let began = Instant::now();
                    let outcome = call(&client, &mut kept).await;
                    if !keeps || outcome.is_err() {
                        kept = None;
                    }
                    stats.lock().unwrap().record(index, began, outcome);
                    tokio::time::sleep(REQUEST_INTERVAL).await;
                }
            });
        }
        let load = Self { stats, _callers: callers };
        load.steady().await?;
        Ok(load)
    }

    /// Waits until every caller has had a run of successes, from now on.
    pub async fn steady(&self) -> Result<()> {
        self.stats.lock().unwrap().runs.fill(0);
        eventually("requests succeed", || async {
            let stats = self.stats.lock().unwrap();
            ensure!(stats.runs.iter().all(|run| *run >= sized(12, 100)), "last failure: {:?}", stats.failures.last());
            Ok(())
        })
        .await
    }

    /// Also checks that no write arrived twice.
    pub async fn finish(self, fixture: &Fixture) -> Result<Vec<Failure>> {
        self.steady().await?;
        let mut seen = HashSet::new();
        for write in fixture.echo.requests().into_iter().filter(|seen| seen.target.starts_with("/write/")) {
            ensure!(seen.insert(write.target.clone()), "{} arrived twice", write.target);
        }
        let mut stats = self.stats.lock().unwrap();
        println!("{} requests succeeded, {} failed", stats.successes, stats.failures.len());
        Ok(std::mem::take(&mut stats.failures))
    }
}

impl Stats {
    fn record(&mut self, caller: usize, began: Instant, outcome: Result<()>) {
        match outcome {
            Ok(()) => (self.successes, self.runs[caller]) = (self.successes + 1, self.runs[caller] + 1),
            Err(error) => {
                self.runs[caller] = 0;
                self.failures.push(Failure { began, error: format!("{error:#}") });
            }
        }
    }
}

async fn call(client: &Client, kept: &mut Option<Connection>) -> Result<()> {
    let number = SEQUENCE.fetch_add(1, Ordering::Relaxed);
    loop {
        let call = match number % 3 {
            0 => client.post(service("cluster1", &format!("/write/{number}"))).body("once"),
            _ => client.get(format!("/cluster1{CONFIG_MAPS}?limit=1")),
        };
        let reused = kept.is_some();
        let connection = match kept {
            Some(connection) => connection,
            None => kept.insert(client.connect().await?),
        };
        match call.send_on(connection).await {
            Err(error) if reused && was_not_processed(&error) => *kept = None,
            answer => return answer?.ok().map(drop),
        }
    }
}

/// The cases in which HTTP/2 guarantees that the server has not processed the request. client-go retries these too.
fn was_not_processed(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.downcast_ref::<hyper::Error>().is_some_and(|e| e.is_canceled() || e.is_closed())
            || cause
                .downcast_ref::<h2::Error>()
                .is_some_and(|e| e.is_go_away() && e.reason() == Some(h2::Reason::NO_ERROR))
    })
}

/// How long after `fault` the last failed request began.
pub fn outage(failures: &[Failure], fault: Instant) -> Duration {
    failures.iter().map(|failure| failure.began.saturating_duration_since(fault)).max().unwrap_or_default()
}

pub fn assert_none(failures: &[Failure]) {
    let errors: HashSet<_> = failures.iter().map(|failure| &failure.error).collect();
    assert!(failures.is_empty(), "{} requests failed: {errors:#?}", failures.len());
}
