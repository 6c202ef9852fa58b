//! Runs the measurements in rounds, so that a slow spell of the machine hits every way alike.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use spokegate_tests::usage;

use crate::{
    figures::Figures,
    load, open_streams,
    percentile::percentile,
    probes,
    route::{LIST, Route, Way},
    rows::Row,
    stage::Stage,
};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Trial {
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
    /// The checks of 10,000 open watches.
    Streams,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Effort {
    pub rounds: usize,
    pub load_seconds: u64,
    /// A full run is as long as the hub caches a review, so that it pays for each caller once.
    pub crowd_seconds: u64,
    pub probe_seconds: u64,
    pub quiet_times: usize,
    pub quiet_seconds: u64,
    pub transfer_mebibytes: usize,
}

impl Effort {
    /// About ten minutes.
    pub const FULL: Self = Self {
        rounds: 5,
        load_seconds: 3,
        crowd_seconds: 10,
        probe_seconds: 2,
        quiet_times: 2,
        quiet_seconds: 60,
        transfer_mebibytes: 256,
    };
    /// Shows that every row works. Its figures mean little.
    pub const SHORT: Self = Self {
        rounds: 1,
        load_seconds: 1,
        crowd_seconds: 1,
        probe_seconds: 1,
        quiet_times: 1,
        quiet_seconds: 2,
        transfer_mebibytes: 16,
    };
}

pub struct Run<'a> {
    pub stage: &'a Stage,
    pub effort: Effort,
    pub figures: Figures,
}

impl Run<'_> {
    pub async fn all(&mut self, trials: &[Trial]) {
        // First, while the agent's heap is that of a pod which has not just been flooded.
        if trials.contains(&Trial::Quiet) {
            for round in 0..self.effort.quiet_times {
                eprintln!("Quiet time {} of {}...", round + 1, self.effort.quiet_times);
                let idle = self.idle().await;
                self.record([Row::IdleMemory, Row::IdleCpu], Way::Spokegate, idle);
                self.each_way(Trial::Quiet, round).await;
            }
        }
        for round in 0..self.effort.rounds {
            eprintln!("Round {} of {}...", round + 1, self.effort.rounds);
            for &trial in trials {
                match trial {
                    Trial::Quiet | Trial::Streams => {}
                    Trial::Identities => self.identities().await,
                    _ => self.each_way(trial, round).await,
                }
            }
        }
        // Last, since it leaves every process with a larger heap.
        if trials.contains(&Trial::Streams) {
            eprintln!("Opening 10,000 watches...");
            let time = Duration::from_secs(self.effort.quiet_seconds);
            let cost = open_streams::measure(&self.stage.fleet, &self.stage.crowd, time).await;
            self.record([Row::StreamsCpu, Row::StreamsReviews], Way::Spokegate, cost);
        }
    }

    async fn idle(&self) -> Result<[f64; 2]> {
        let (start, before) = (Instant::now(), usage::cpu_seconds(&self.stage.agent)?);
        tokio::time::sleep(Duration::from_secs(self.effort.quiet_seconds)).await;
        let cores = (usage::cpu_seconds(&self.stage.agent)? - before) / start.elapsed().as_secs_f64();
        Ok([usage::anonymous_mebibytes(&self.stage.agent)?, cores * 1e3])
    }

    async fn identities(&mut self) {
        for (row, endpoint) in &self.stage.identities {
            let seconds = if *row == Row::Crowd { self.effort.crowd_seconds } else { self.effort.load_seconds };
            let load = load::run(&self.stage.fleet, endpoint, LIST, Duration::from_secs(seconds)).await;
            self.record([*row], Way::Spokegate, load.map(|load| [load.per_second]));
        }
    }

    /// A different way goes first in each round.
    async fn each_way(&mut self, trial: Trial, round: usize) {
        let routes = &self.stage.routes;
        for route in routes.iter().cycle().skip(round).take(routes.len()) {
            self.measure(trial, route).await;
        }
    }

    async fn measure(&mut self, trial: Trial, route: &Route) {
        let Route { way, api, service, .. } = route;
        let [load_time, probe_time] = [self.effort.load_seconds, self.effort.probe_seconds].map(Duration::from_secs);
        let length = self.effort.transfer_mebibytes << 20;
        let rate = |milliseconds: f64| [length as f64 / 1e3 / milliseconds];
        match trial {
            Trial::Quiet => self.record([Row::FirstCall], *way, probes::first_call(api).await.map(|time| [time])),
            Trial::Service => match self.service(route, load_time).await {
                figures if route.proxies.is_empty() => {
                    self.record([Row::Service], *way, figures.map(|[rate, _]| [rate]))
                }
                figures => self.record([Row::Service, Row::ServiceCpu], *way, figures),
            },
            Trial::List | Trial::Identities => {
                let load = load::run(&self.stage.fleet, api, LIST, load_time).await;
                self.record([Row::List], *way, load.map(|load| [load.per_second]));
            }
            Trial::Single => {
                let times = probes::single_calls(api, probe_time).await;
                let figures = times.map(|times| [50.0, 99.0].map(|percent| percentile(&times, percent)));
                self.record([Row::SingleMedian, Row::SingleP99], *way, figures);
            }
            Trial::Streams => {}
            Trial::Download => self.record([Row::Download], *way, probes::download(service, length).await.map(rate)),
            Trial::Upload => self.record([Row::Upload], *way, probes::upload(service, length).await.map(rate)),
            Trial::Keystroke => {
                let times = probes::keystrokes(service, length, probe_time).await;
                self.record([Row::Keystroke], *way, times.map(|times| [percentile(&times, 99.0)]));
            }
        }
    }

    async fn service(&self, route: &Route, time: Duration) -> Result<[f64; 2]> {
        let before = usage::cpu_seconds(&route.proxies)?;
        let load = load::run(&self.stage.fleet, &route.service, "/bytes/1024", time).await?;
        Ok([load.per_second, (usage::cpu_seconds(&route.proxies)? - before) * 1e6 / load.requests])
    }

    fn record<const N: usize>(&mut self, rows: [Row; N], way: Way, samples: Result<[f64; N]>) {
        for (index, row) in rows.into_iter().enumerate() {
            let sample = samples.as_ref().map(|samples| samples[index]).map_err(|error| format!("{error:#}"));
            self.figures.add((row, way), sample);
        }
    }
}
