//! `spokegate clusters`: those that the gateway lets the caller reach.

use anyhow::Result;
use spokegate_api::fleet_api::ClusterSummary;

use crate::{
    fleet_api::FleetApi,
    gateway::GatewayArgs,
    hub::Hub,
    terminal::{self, Colour},
};

/// Every row is as wide as the longest cell, so one long cell must not multiply.
const MAX_CELL_CHARS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Only the clusters with these labels, as for kubectl
    #[arg(short = 'l', long)]
    selector: Option<String>,
    #[command(flatten)]
    gateway: GatewayArgs,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let list = FleetApi::find(&args.gateway, hub).await?.clusters(args.selector.as_deref()).await?;
    let text = match (list.clusters.as_slice(), &args.selector) {
        _ if json => terminal::json_line(&serde_json::to_value(&list)?),
        ([], Some(_)) => "None of your clusters matches.\n".into(),
        ([], None) => "The gateway lets you reach no cluster.\n".into(),
        (clusters, _) => table(clusters),
    };
    Ok(terminal::print(&text)?)
}

fn table(clusters: &[ClusterSummary]) -> String {
    let cells = |cluster: &ClusterSummary| {
        let state = if cluster.ready { "Ready" } else { cluster.reason.as_deref().unwrap_or("NotReady") };
        let version = cluster.kubernetes_version.as_deref().unwrap_or("-");
        [cluster.name.as_str(), state, version].map(|cell| cell.chars().take(MAX_CELL_CHARS).collect())
    };
    let heading = ["CLUSTER", "STATE", "KUBERNETES"].map(String::from);
    let rows = terminal::align(&std::iter::once(heading).chain(clusters.iter().map(cells)).collect::<Vec<_>>());
    let mut text = format!("{}   LABELS\n", rows[0].join("   "));
    for ([name, state, version], cluster) in rows[1..].iter().zip(clusters) {
        let state = if cluster.ready { Colour::Green } else { Colour::Red }.paint(state);
        let labels: Vec<_> = cluster.labels.iter().flatten().map(|(key, value)| format!("{key}={value}")).collect();
        let labels = if labels.is_empty() { "-".into() } else { terminal::sanitize(&labels.join(",")) };
        text += &format!("{name}   {state}   {version}   {labels}\n");
    }
    text
}
