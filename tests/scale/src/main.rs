//! `make scale`: thousands of Spokes on real hub replicas, and what they cost.

mod access_policy;
mod agent_watches;
mod agents;
mod changes;
mod connected;
mod fleet_query;
mod hub;
mod ocm;
mod pods;
mod results;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use spokegate_tests::{tools, usage};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Run {
    /// Connected clusters on one replica, and a restart
    OneReplica,
    /// Connected clusters on two replicas
    TwoReplicas,
    /// One Spoke's change, among registered Spokes
    Changes,
    /// One AccessPolicy, until every cluster has bound it
    AccessPolicy,
    /// A real agent with a full allowlist
    Agent,
    /// The OCM add-on's controller
    Ocm,
    /// One small fleet query on every cluster, at a round trip of 100 ms
    FleetList,
    /// The same with one cluster frozen
    FleetFrozen,
    /// The fleet API's memory for a list of --pods, and of ten times as many
    FleetMemory,
}

impl Run {
    fn default_sizes(self) -> &'static [usize] {
        match self {
            Self::OneReplica => &[500, 6_000],
            Self::TwoReplicas => &[10_000],
            Self::Changes => &[500, 20_000],
            Self::AccessPolicy => &[1_000],
            Self::Agent => &[1],
            Self::Ocm | Self::FleetList => &[1_000],
            Self::FleetFrozen | Self::FleetMemory => &[20],
        }
    }
}

#[derive(Parser)]
struct Options {
    /// The runs to make [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Option<Vec<Run>>,
    /// The sizes of the fleets, in place of each run's own
    #[arg(long, value_delimiter = ',')]
    spokes: Option<Vec<usize>>,
    /// How long to watch the idle hub
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    idle: Duration,
    /// The pods of all clusters together, for fleet-memory
    #[arg(long, default_value = "500000")]
    pods: usize,
    /// Where to write the figures, in place of .run/scale.json
    #[arg(long)]
    json: Option<PathBuf>,
    /// Be a process of simulated agents, one for each join bundle in this file
    #[arg(long, hide = true)]
    agents: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(bundles) = &options.agents {
        return agents::run(bundles).await;
    }
    println!("{}", usage::machine());
    let mut runs = Vec::new();
    for run in options.only.as_deref().unwrap_or(Run::value_variants()) {
        for &spokes in options.spokes.as_deref().unwrap_or(run.default_sizes()) {
            println!();
            runs.push(match run {
                Run::OneReplica => connected::on_one_replica(spokes, options.idle).await?,
                Run::TwoReplicas => connected::on_two_replicas(spokes, options.idle).await?,
                Run::Changes => changes::among_registered(spokes, options.idle).await?,
                Run::AccessPolicy => access_policy::measure(spokes, options.idle).await?,
                Run::Agent => agent_watches::measure().await?,
                Run::Ocm => ocm::measure(spokes, options.idle).await?,
                Run::FleetList => fleet_query::small_list(spokes).await?,
                Run::FleetFrozen => fleet_query::one_frozen(spokes).await?,
                Run::FleetMemory => fleet_query::long_list(spokes, options.pods).await?,
            });
        }
    }
    let json = options.json.unwrap_or_else(|| tools::run_dir().join("scale.json"));
    Ok(std::fs::write(json, serde_json::to_vec_pretty(&runs)?)?)
}
