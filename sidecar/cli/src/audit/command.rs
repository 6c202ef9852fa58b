//! `spokegate audit`: searches the audit store through the gateway.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;
use spokegate_api::search::SearchEnd;

use super::{
    answer::{Answer, Next, conclude},
    table::{Table, cell},
    terms::{Period, Who, url},
};
use crate::{fleet_api::FleetApi, gateway::GatewayArgs, hub::Hub};

/// A start is at most seconds after its end, so only the ids of the last records are kept.
const REMEMBERED_ENDS: usize = 50_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    who: Who,
    /// Only this verb, such as get or delete, or this event, such as locked
    #[arg(long)]
    verb: Option<String>,
    /// Only this resource, in the plural: secrets, deployments.apps or pods/exec
    #[arg(long)]
    resource: Option<String>,
    /// Only objects of this name
    #[arg(long)]
    name: Option<String>,
    /// Only objects in this namespace of their cluster
    #[arg(long, value_name = "NAMESPACE")]
    in_namespace: Option<String>,
    /// Only the records with this id, or those of this recording
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    gateway: GatewayArgs,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let api = FleetApi::find(&args.gateway, hub).await?;
    let terms = [
        ("verb", &args.verb),
        ("resource", &args.resource),
        ("namespace", &args.in_namespace),
        ("name", &args.name),
        ("id", &args.id),
    ];
    let terms = args.who.terms().chain(terms.map(|(key, value)| (key, value.as_deref()))).chain(args.period.terms());
    let answer = Answer::open(&api, &url("audit", terms)).await?;
    conclude(if json { answer.print_json().await? } else { print_table(answer).await? })
}

/// A request has one row: its start is left out if it has an end. The start has the time at which the request was
/// forwarded, so it comes right before the end, or a little after it.
async fn print_table(mut answer: Answer) -> Result<SearchEnd> {
    let mut table = Table::new(["TIME", "USER", "CLUSTER", "VERB", "RESOURCE", "OBJECT", "STATUS", "NOTES"]);
    let (mut start, mut ends) = (None::<Value>, [HashSet::new(), HashSet::new()]);
    loop {
        match answer.next::<Value>().await {
            Next::Item(record) => {
                if let Some(start) = start.take().filter(|start| start["id"] != record["id"]) {
                    table.push(row(&start))?;
                }
                let id = record["id"].to_string();
                if record["stage"] == "start" {
                    start = Some(record).filter(|_| !ends.iter().any(|ids| ids.contains(&id)));
                    continue;
                }
                if ends[0].len() >= REMEMBERED_ENDS {
                    ends = [HashSet::new(), std::mem::take(&mut ends[0])];
                }
                ends[0].insert(id);
                table.push(row(&record))?;
            }
            Next::Pause => table.flush()?,
            Next::End(end) => {
                start.iter().try_for_each(|start| table.push(row(start)))?;
                if table.is_empty() && end.incomplete.is_empty() {
                    eprintln!("No record matches.");
                }
                return Ok(table.flush().map(|()| end)?);
            }
        }
    }
}

fn row(record: &Value) -> [String; 8] {
    let text = |keys: &[&str]| keys.iter().find_map(|key| record[key].as_str()).unwrap_or_default();
    let object = [text(&["namespace"]), text(&["name", "service"])].into_iter().filter(|part| !part.is_empty());
    let status = match (record["status"].as_u64(), text(&["stage"])) {
        (Some(code), _) => code.to_string(),
        (None, "start") => "started".into(),
        (None, "event") => "-".into(),
        (None, stage) => cell(stage),
    };
    let resource = if record["service"].is_string() { "service" } else { text(&["resource", "path"]) };
    let [time, user, cluster, verb] =
        [&["time"][..], &["user"], &["cluster"], &["verb", "event", "method"]].map(|keys| cell(text(keys)));
    [time, user, cluster, verb, cell(resource), cell(&object.collect::<Vec<_>>().join("/")), status, notes(record)]
}

fn notes(record: &Value) -> String {
    let note = |key: &str| {
        let value = match &record[key] {
            Value::String(text) => cell(text),
            Value::Array(words) => cell(&words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")),
            Value::Bool(true) => "true".into(),
            _ => return None,
        };
        Some(format!("{key}={value}"))
    };
    let keys = ["as", "dryRun", "recording", "recordingMissed", "command", "fieldSelector", "refusal", "ended"];
    keys.into_iter().filter_map(note).collect::<Vec<_>>().join(" ")
}
