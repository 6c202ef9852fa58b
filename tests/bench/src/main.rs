//! Measures the gateway beside a direct call and two bare Envoys. docs/performance.md has the method.

mod backend;
mod bare;
mod chart;
mod figures;
mod load;
mod open_streams;
mod percentile;
mod probes;
mod relay;
mod route;
mod rows;
mod stage;
mod trials;

use std::{fs, net::SocketAddr};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use serde_json::json;
use spokegate_tests::{tools, usage};

use crate::{
    figures::Figures,
    route::{LIST, Way},
    stage::Stage,
    trials::{Effort, Run, Trial},
};

/// PEER_URL, PEER_CA and PEER_TOKEN add another gateway as a column.
#[derive(Parser)]
struct Options {
    /// One brief round, to show that every row works.
    #[arg(long)]
    short: bool,
    /// Runs only these, such as `service,list`.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Trial>,
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: Option<u8>,
    /// The length of each run of wrk, for a profiler to watch.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: Option<u64>,
    /// Of each Envoy.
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
    fn effort(&self) -> Effort {
        let usual = if self.short { Effort::SHORT } else { Effort::FULL };
        Effort {
            rounds: self.rounds.map_or(usual.rounds, usize::from),
            load_seconds: self.seconds.unwrap_or(usual.load_seconds),
            ..usual
        }
    }

    fn trials(&self) -> Vec<Trial> {
        let asked = |trial: Trial| self.only.is_empty() || self.only.contains(&trial);
        let wanted = |&trial: &Trial| asked(trial) || (trial == Trial::List && asked(Trial::Identities));
        Trial::value_variants().iter().copied().filter(wanted).collect()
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
        println!("Serving on {address}. Expose it as the Service bench in demo, with a port named web.");
        return std::future::pending().await;
    }
    let peer = route::peer().await?;
    eprintln!("Starting a fleet...");
    let mut stage = Stage::start(options.workers.into()).await?;
    stage.routes.extend(peer);
    if options.hold {
        stage.routes.iter().filter(|route| route.way != Way::Peer).for_each(|route| println!("{}", route.describe()));
        return std::future::pending().await;
    }
    let conditions = conditions(&stage, &options).await?;

    let mut run = Run { stage: &stage, effort: options.effort(), figures: Figures::default() };
    run.all(&options.trials()).await;
    let figures = run.figures;

    println!("\n{}\n{conditions}", figures.markdown());
    let (json_file, chart_file) = (tools::run_dir().join("bench.json"), tools::run_dir().join("bench.svg"));
    let report = json!({"conditions": conditions, "effort": options.effort(), "rows": figures.json()});
    fs::write(&json_file, format!("{report:#}\n"))?;
    fs::write(&chart_file, chart::svg(&figures))?;
    eprintln!("\nWrote {} and {}.", json_file.display(), chart_file.display());
    for ((row, way), error) in figures.failures() {
        eprintln!("Failed, {}: {}: {error}", way.title(), row.title());
    }
    ensure!(
        figures.failures().all(|((_, way), _)| way == Way::Peer),
        "see the logs in {}",
        stage.fleet.logs().display()
    );
    Ok(())
}

/// What a reader of the table must know beside it.
async fn conditions(stage: &Stage, options: &Options) -> Result<String> {
    let Effort { rounds, load_seconds, quiet_times, quiet_seconds, transfer_mebibytes, .. } = options.effort();
    let mut lengths = Vec::new();
    for route in stage.routes.iter().filter(|route| route.way >= Way::Spokegate) {
        lengths.push(format!("{} bytes through {}", route.api.length_of(LIST).await?, route.way.title()));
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
