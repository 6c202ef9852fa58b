//! `make scale`: thousands of Spokes on one real hub replica, and what they cost.

mod agent_watches;
mod agents;
mod run;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Parser;
use spokegate_tests::{tools, usage};

#[derive(Parser)]
struct Options {
    /// The sizes of the fleets, one run each
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    spokes: Vec<usize>,
    /// How long to watch the idle hub
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    idle: Duration,
    /// Where to write the figures, in place of .run/scale.json
    #[arg(long)]
    json: Option<PathBuf>,
    /// Do not measure a real agent with a full allowlist
    #[arg(long)]
    skip_agent: bool,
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
    for spokes in options.spokes {
        runs.push(run::measure(spokes, options.idle).await?);
    }
    if !options.skip_agent {
        runs.push(agent_watches::measure().await?);
    }
    let json = options.json.unwrap_or_else(|| tools::run_dir().join("scale.json"));
    Ok(std::fs::write(json, serde_json::to_vec_pretty(&runs)?)?)
}
