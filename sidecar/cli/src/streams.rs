//! `spokegate streams`: the shells, watches and other long-running requests that are open, on all replicas.

use std::time::SystemTime;

use anyhow::Result;
use spokegate_api::{
    search::SearchEnd,
    streams::{OpenStream, StreamList},
};
use spokegate_types::audit_url::AuditResource;

use crate::{
    audit::{Table, Who, cell, conclude, url},
    fleet_api::FleetApi,
    gateway::GatewayArgs,
    hub::Hub,
    terminal,
};

/// Fits the longest lists of 30 replicas.
const MAX_LIST_BYTES: usize = 128 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    who: Who,
    #[command(flatten)]
    gateway: GatewayArgs,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let api = FleetApi::find(&args.gateway, hub).await?;
    let list: StreamList = api.get(&url("streams", args.who.terms()), MAX_LIST_BYTES).await?;
    if json {
        terminal::print(&terminal::json_line(&serde_json::to_value(&list)?))?;
    } else {
        let mut table = Table::new(["USER", "CLUSTER", "VERB", "RESOURCE", "OBJECT", "AGE", "REPLICA"]);
        list.streams.iter().try_for_each(|stream| table.push(row(stream)))?;
        table.flush()?;
        if table.is_empty() && list.incomplete.is_empty() {
            eprintln!("No stream is open.");
        }
        if list.narrowed {
            eprintln!("Other people's streams are listed only where you have {}.", AuditResource::Streams);
        }
    }
    conclude(SearchEnd { incomplete: list.incomplete, ..SearchEnd::default() })
}

fn row(stream: &OpenStream) -> [String; 7] {
    let (resource, name) = match (stream.service.as_str(), stream.resource.as_str()) {
        ("", "") => (stream.path.as_str(), ""),
        ("", resource) => (resource, stream.name.as_str()),
        (service, _) => ("service", service),
    };
    let object: Vec<_> = [stream.namespace.as_str(), name].into_iter().filter(|part| !part.is_empty()).collect();
    let age = humantime::parse_rfc3339(&stream.time).map(|it| SystemTime::now().duration_since(it).unwrap_or_default());
    let age = age.map(|age| terminal::format_age(age.as_secs() as i64)).unwrap_or_default();
    [&*stream.user, &stream.cluster, &stream.verb, resource, &object.join("/"), &age, &stream.replica].map(cell)
}
