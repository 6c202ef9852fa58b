//! Measures the gateway beside a direct call and two bare Envoys. docs/performance.md has the method.

mod access_rules;
mod audit_search;
mod audit_store;
mod backend;
mod bare;
mod chart;
mod fairness;
mod load;
mod open_streams;
mod percentile;
mod probes;
mod recording;
mod relay;
mod results;
mod route;
mod rows;
mod runner;
mod testbed;
mod wan;

use std::{fs, net::SocketAddr};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use serde_json::json;
use spokegate_tests::{tools, usage};

use crate::{
    results::Results,
    route::{LIST, Variant},
    runner::{Benchmark, RunConfig, Runner},
    testbed::Testbed,
};

/// PEER_URL, PEER_CA and PEER_TOKEN add another gateway as a column.
#[derive(Parser)]
struct Options {
    /// One brief round, to show that every row works.
    #[arg(long)]
    short: bool,
    /// Runs only these, such as `service,list`.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Benchmark>,
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: Option<u8>,
    /// The length of each run of wrk, for a profiler to watch.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: Option<u64>,
    /// Worker threads of each Envoy.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    workers: u8,
    /// Measures nothing, and leaves everything running for a profiler and a load of your own.
    #[arg(long)]
    hold: bool,
    /// Measures nothing, and runs the benchmark's Service there, for a peer to expose.
    #[arg(long, value_name = "ADDRESS")]
    serve: Option<SocketAddr>,
    /// Be one of the skeleton's relays, from the first address to the second.
    #[arg(long, hide = true, num_args = 2)]
    relay: Vec<SocketAddr>,
}

impl Options {
    fn config(&self) -> RunConfig {
        let defaults = if self.short { RunConfig::SHORT } else { RunConfig::FULL };
        RunConfig {
            rounds: self.rounds.map_or(defaults.rounds, usize::from),
            load_seconds: self.seconds.unwrap_or(defaults.load_seconds),
            ..defaults
        }
    }

    fn benchmarks(&self) -> Vec<Benchmark> {
        let asked = |benchmark: Benchmark| self.only.is_empty() || self.only.contains(&benchmark);
        let wanted =
            |&benchmark: &Benchmark| asked(benchmark) || (benchmark == Benchmark::List && asked(Benchmark::Identities));
        Benchmark::value_variants().iter().copied().filter(wanted).collect()
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    match options.relay[..] {
        [from, to] => relay::run(from, to),
        _ => measure(options),
    }
}

#[tokio::main]
async fn measure(options: Options) -> Result<()> {
    if let Some(address) = options.serve {
        let (_service, address) = backend::start(address)?;
        println!("Serving on {address}. Expose it as the Service bench in demo, on port 8080.");
        return std::future::pending().await;
    }
    let peer = route::peer().await?;
    eprintln!("Starting a fleet...");
    let mut testbed = Testbed::start(options.workers.into()).await?;
    testbed.routes.extend(peer);
    if options.hold {
        testbed
            .routes
            .iter()
            .filter(|route| route.variant != Variant::Peer)
            .for_each(|route| println!("{}", route.describe()));
        return std::future::pending().await;
    }
    let conditions = conditions(&testbed, &options).await?;

    let mut run = Runner {
        testbed: &testbed,
        config: options.config(),
        workers: options.workers.into(),
        results: Results::default(),
    };
    run.all(&options.benchmarks()).await;
    let results = run.results;

    println!("\n{}\n{conditions}", results.markdown());
    let (json_file, chart_file) = (tools::run_dir().join("bench.json"), tools::run_dir().join("bench.svg"));
    let report = json!({"conditions": conditions, "effort": options.config(), "rows": results.json()});
    fs::write(&json_file, format!("{report:#}\n"))?;
    fs::write(&chart_file, chart::svg(&results))?;
    eprintln!("\nWrote {} and {}.", json_file.display(), chart_file.display());
    for ((row, variant), error) in results.failures() {
        eprintln!("Failed, {}: {}: {error:#}", variant.title(), row.title());
    }
    ensure!(
        results.failures().all(|((_, variant), _)| variant == Variant::Peer),
        "see the logs in {}",
        testbed.fleet.logs().display()
    );
    Ok(())
}

/// The test conditions, printed below the table.
async fn conditions(testbed: &Testbed, options: &Options) -> Result<String> {
    let RunConfig { rounds, load_seconds, quiet_times, quiet_seconds, transfer_mebibytes, .. } = options.config();
    let mut lengths = Vec::new();
    for route in testbed.routes.iter().filter(|route| route.variant >= Variant::Spokegate) {
        lengths.push(format!("{} bytes through {}", route.api.length_of(LIST).await?, route.variant.title()));
    }
    let build = if cfg!(debug_assertions) { "Unoptimised build: these figures mean nothing" } else { "Release build" };
    Ok(format!(
        "Median (least–greatest). Rounds: {rounds}; wrk with {} connections for {load_seconds} s; transfers of \
         {transfer_mebibytes} MiB; quiet times: {quiet_times} of {quiet_seconds} s. The list has {}.\n\
         {}, shared by all processes. Workers in each Envoy: {}. {build}.",
        load::CONNECTIONS,
        lengths.join(" and "),
        usage::machine(),
        options.workers,
    ))
}
