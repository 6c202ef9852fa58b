//! Runs the measurements in rounds, so that machine noise affects every variant equally.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use spokegate_tests::usage;

use crate::{
    access_rules, audit_search, audit_store,
    fairness::{self, Fairness},
    load, open_streams,
    percentile::percentile,
    probes, recording,
    results::Results,
    route::{LIST, Route, Variant},
    rows::Row,
    testbed::Testbed,
    wan,
};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Benchmark {
    /// Round trips and bytes over a slow link.
    Wan,
    /// The first call after a quiet time, and the idle agent pod.
    Quiet,
    /// 1 KiB from a Service, and its CPU cost.
    Service,
    /// The ConfigMap list with a hub token.
    List,
    /// The list with other credentials. It implies `list`.
    Identities,
    /// One call at a time.
    Single,
    Download,
    Upload,
    /// Keystroke echo beside a download.
    Keystroke,
    /// A quiet caller beside 2,000 requests of another.
    Fairness,
    /// The checks of 10,000 open watches.
    Streams,
    /// A Lock for one of 10,000 open watches.
    Lock,
    /// Echo and memory of recorded shells.
    Recording,
    /// The CPU that the audit store adds to a request.
    Store,
    /// A search of the audit store.
    Search,
    /// The CPU that 1,000 policies, requests and Locks add to a request.
    Access,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunConfig {
    pub rounds: usize,
    pub load_seconds: u64,
    /// A full run is as long as the hub caches a TokenReview, so that it pays for each caller once.
    #[serde(rename = "crowdSeconds")]
    pub many_callers_seconds: u64,
    pub probe_seconds: u64,
    pub quiet_times: usize,
    pub quiet_seconds: u64,
    pub transfer_mebibytes: usize,
    /// Of each kind of access rule. Ten times as many watches are open beside the locked one.
    pub access_rules: usize,
    /// One-second turns of each fleet in a round.
    pub access_turns: usize,
    pub searched_records: usize,
    pub recorded_shells: usize,
}

impl RunConfig {
    /// About twenty minutes.
    pub const FULL: Self = Self {
        rounds: 5,
        load_seconds: 3,
        many_callers_seconds: 10,
        probe_seconds: 2,
        quiet_times: 2,
        quiet_seconds: 60,
        transfer_mebibytes: 256,
        access_rules: 1000,
        access_turns: 6,
        searched_records: 10_000_000,
        recorded_shells: 500,
    };
    /// Shows that every row works. Its figures mean little.
    pub const SHORT: Self = Self {
        rounds: 1,
        load_seconds: 1,
        many_callers_seconds: 1,
        probe_seconds: 1,
        quiet_times: 1,
        quiet_seconds: 2,
        transfer_mebibytes: 16,
        access_rules: 20,
        access_turns: 2,
        searched_records: 10_000,
        recorded_shells: 20,
    };
}

pub struct Runner<'a> {
    pub testbed: &'a Testbed,
    pub config: RunConfig,
    pub workers: usize,
    pub results: Results,
}

impl Runner<'_> {
    pub async fn all(&mut self, benchmarks: &[Benchmark]) {
        // First, while the agent's heap is that of a pod which has not been under load.
        if benchmarks.contains(&Benchmark::Quiet) {
            for round in 0..self.config.quiet_times {
                eprintln!("Quiet time {} of {}...", round + 1, self.config.quiet_times);
                let idle = self.idle().await;
                self.record([Row::IdleMemory, Row::IdleCpu], Variant::Spokegate, idle);
                self.each_variant(Benchmark::Quiet, round).await;
            }
        }
        for round in 0..self.config.rounds {
            eprintln!("Round {} of {}...", round + 1, self.config.rounds);
            for &benchmark in benchmarks {
                match benchmark {
                    Benchmark::Quiet => {}
                    Benchmark::Identities => self.identities().await,
                    _ => self.each_variant(benchmark, round).await,
                }
            }
        }
        if benchmarks.contains(&Benchmark::Wan)
            && let Err(error) = wan::measure(self.testbed, self.config, &mut self.results).await
        {
            self.record([Row::WanCall], Variant::Spokegate, Err(error));
        }
        if benchmarks.contains(&Benchmark::Search) {
            eprintln!("Writing a day of audit records...");
            let rows = [Row::SearchTime, Row::SearchMemory];
            match audit_search::measure(self.config.searched_records, self.config.rounds).await {
                Ok(samples) => samples.into_iter().for_each(|it| self.record(rows, Variant::Spokegate, Ok(it))),
                Err(error) => self.record(rows, Variant::Spokegate, Err(error)),
            }
        }
        if benchmarks.contains(&Benchmark::Store) {
            eprintln!("Starting two fleets, one with an audit store...");
            let samples = audit_store::measure(self.config.rounds, self.config.access_turns, self.workers).await;
            self.record_rounds(Row::AuditStore, samples);
        }
        if benchmarks.contains(&Benchmark::Recording) {
            eprintln!("Starting a fleet that records shells...");
            if let Err(error) = self.recording().await {
                self.record_rounds(Row::RecordedEcho, Err(error));
            }
        }
        if benchmarks.contains(&Benchmark::Access) {
            eprintln!("Starting two fleets, one with access rules...");
            let samples = self.access_rules().await;
            self.record_rounds(Row::AccessRules, samples);
        }
        if benchmarks.contains(&Benchmark::Fairness)
            && let Err(error) = self.fairness().await
        {
            self.record([Row::BesideRefused], Variant::Spokegate, Err(error));
        }
        // Last, since they leave every process with a larger heap.
        if benchmarks.contains(&Benchmark::Streams) {
            eprintln!("Opening 10,000 watches...");
            let time = Duration::from_secs(self.config.quiet_seconds);
            let cost = open_streams::measure(&self.testbed.fleet, &self.testbed.callers, time).await;
            self.record([Row::StreamsCpu, Row::StreamsReviews], Variant::Spokegate, cost);
        }
        if benchmarks.contains(&Benchmark::Lock) {
            eprintln!("Opening watches, and locking one...");
            let callers = &self.testbed.callers[..self.config.access_rules];
            let samples = open_streams::lock_one(&self.testbed.fleet, callers, self.config.rounds).await;
            self.record_rounds(Row::LockedStream, samples);
        }
    }

    async fn access_rules(&self) -> Result<Vec<f64>> {
        let (fleets, mut samples) =
            (access_rules::Fleets::start(self.config.access_rules, self.workers).await?, Vec::new());
        for _ in 0..self.config.rounds {
            samples.push(fleets.round(self.config.access_turns).await?);
        }
        Ok(samples)
    }

    async fn fairness(&mut self) -> Result<()> {
        eprintln!("Starting a fleet of two clusters, for floods...");
        let fleet = Fairness::start(self.workers).await?;
        for case in (0..self.config.rounds.min(fairness::ROUNDS)).flat_map(|_| &fairness::CASES) {
            match fleet.measure(case, Duration::from_secs(self.config.probe_seconds)).await {
                Ok([direct, through]) => {
                    self.record([case.row], Variant::Direct, Ok([direct]));
                    self.record([case.row], Variant::Spokegate, Ok([through]));
                }
                Err(error) => self.record([case.row], Variant::Spokegate, Err(error)),
            }
        }
        Ok(())
    }

    async fn recording(&mut self) -> Result<()> {
        let shells = recording::Shells::start(self.workers).await?;
        for _ in 0..self.config.rounds {
            self.record([Row::RecordedEcho], Variant::Spokegate, shells.echo().await.map(|time| [time]));
        }
        let memory = shells.memory(self.config.recorded_shells, 4 * self.config.transfer_mebibytes).await;
        self.record([Row::RecordedShell, Row::RecordedGrowth], Variant::Spokegate, memory);
        Ok(())
    }

    fn record_rounds(&mut self, row: Row, samples: Result<Vec<f64>>) {
        match samples {
            Ok(samples) => samples.into_iter().for_each(|it| self.record([row], Variant::Spokegate, Ok([it]))),
            Err(error) => self.record([row], Variant::Spokegate, Err(error)),
        }
    }

    async fn idle(&self) -> Result<[f64; 2]> {
        let (start, before) = (Instant::now(), usage::cpu_seconds(&self.testbed.agent)?);
        tokio::time::sleep(Duration::from_secs(self.config.quiet_seconds)).await;
        let cores = (usage::cpu_seconds(&self.testbed.agent)? - before) / start.elapsed().as_secs_f64();
        Ok([usage::anonymous_mebibytes(&self.testbed.agent)?, cores * 1e3])
    }

    async fn identities(&mut self) {
        for (row, endpoint) in &self.testbed.identities {
            let seconds =
                if *row == Row::ManyCallers { self.config.many_callers_seconds } else { self.config.load_seconds };
            let load = load::run(&self.testbed.fleet, endpoint, LIST, Duration::from_secs(seconds)).await;
            self.record([*row], Variant::Spokegate, load.map(|load| [load.per_second]));
        }
    }

    /// A different variant goes first in each round.
    async fn each_variant(&mut self, benchmark: Benchmark, round: usize) {
        let routes = &self.testbed.routes;
        for route in routes.iter().cycle().skip(round).take(routes.len()) {
            self.measure(benchmark, route).await;
        }
    }

    async fn measure(&mut self, benchmark: Benchmark, route: &Route) {
        let Route { variant, api, service, .. } = route;
        let [load_time, probe_time] = [self.config.load_seconds, self.config.probe_seconds].map(Duration::from_secs);
        let length = self.config.transfer_mebibytes << 20;
        let rate = |milliseconds: f64| [length as f64 / 1e3 / milliseconds];
        match benchmark {
            Benchmark::Quiet => {
                self.record([Row::FirstCall], *variant, probes::first_call(api).await.map(|time| [time]))
            }
            Benchmark::Service => match self.service(route, load_time).await {
                results if route.proxies.is_empty() => {
                    self.record([Row::Service], *variant, results.map(|[rate, _]| [rate]))
                }
                results => self.record([Row::Service, Row::ServiceCpu], *variant, results),
            },
            Benchmark::List | Benchmark::Identities => {
                let load = load::run(&self.testbed.fleet, api, LIST, load_time).await;
                self.record([Row::List], *variant, load.map(|load| [load.per_second]));
            }
            Benchmark::Single => {
                let times = probes::single_calls(api, probe_time).await;
                let results = times.map(|times| [50.0, 99.0].map(|percent| percentile(&times, percent)));
                self.record([Row::SingleMedian, Row::SingleP99], *variant, results);
            }
            // These have rounds of their own, after the others.
            Benchmark::Wan
            | Benchmark::Fairness
            | Benchmark::Streams
            | Benchmark::Lock
            | Benchmark::Recording
            | Benchmark::Store
            | Benchmark::Search
            | Benchmark::Access => {}
            Benchmark::Download => {
                self.record([Row::Download], *variant, probes::download(service, length).await.map(rate))
            }
            Benchmark::Upload => self.record([Row::Upload], *variant, probes::upload(service, length).await.map(rate)),
            Benchmark::Keystroke => {
                let times = probes::keystrokes(service, length, probe_time).await;
                self.record([Row::Keystroke], *variant, times.map(|times| [percentile(&times, 99.0)]));
            }
        }
    }

    async fn service(&self, route: &Route, time: Duration) -> Result<[f64; 2]> {
        let before = usage::cpu_seconds(&route.proxies)?;
        let load = load::run(&self.testbed.fleet, &route.service, "/bytes/1024", time).await?;
        Ok([load.per_second, (usage::cpu_seconds(&route.proxies)? - before) * 1e6 / load.requests])
    }

    fn record<const N: usize>(&mut self, rows: [Row; N], variant: Variant, samples: Result<[f64; N]>) {
        let samples = samples.map_err(Arc::new);
        for (index, row) in rows.into_iter().enumerate() {
            let sample = samples.as_ref().map(|samples| samples[index]).map_err(Arc::clone);
            self.results.add((row, variant), sample);
        }
    }
}
