//! `spokegate sessions list`.

use std::time::Duration;

use anyhow::Result;
use spokegate_api::{
    access::format_duration,
    search::{ListedRecording, SearchEnd},
    timestamp::rfc3339,
};

use crate::{
    audit::{Answer, Next, Period, Table, Who, cell, url},
    fleet_api::FleetApi,
};

#[derive(clap::Args)]
#[group(id = "list")]
pub struct Args {
    #[command(flatten)]
    who: Who,
    /// Only the sessions in pods of this name
    #[arg(long)]
    pod: Option<String>,
    /// Only pods in this namespace of their cluster
    #[arg(long, value_name = "NAMESPACE")]
    in_namespace: Option<String>,
    #[command(flatten)]
    period: Period,
}

pub async fn run(args: &Args, api: &FleetApi, json: bool) -> Result<SearchEnd> {
    let terms = [("namespace", args.in_namespace.as_deref()), ("name", args.pod.as_deref())];
    let url = url("recordings", args.who.terms().chain(terms).chain(args.period.terms()));
    let mut answer = Answer::open(api, &url).await?;
    if json {
        return answer.print_json().await;
    }
    let mut table = Table::new(["ID", "STARTED", "USER", "CLUSTER", "POD", "LENGTH", "STATE", "COMMAND"]);
    loop {
        match answer.next().await {
            Next::Item(recording) => table.push(row(&recording))?,
            Next::Pause => table.flush()?,
            Next::End(end) => {
                if table.is_empty() && end.incomplete.is_empty() {
                    eprintln!("No recording matches.");
                }
                return Ok(table.flush().map(|()| end)?);
            }
        }
    }
}

fn row(ListedRecording { start, end }: &ListedRecording) -> [String; 8] {
    let length = end.as_ref().map(|end| format_duration(Duration::from_secs(end.milliseconds.div_ceil(1000).max(1))));
    let state = match end {
        None => "Unfinished",
        Some(end) if end.missed.is_some() => "Partial",
        Some(end) if end.archive.is_some() => "Copy",
        Some(_) => "Complete",
    };
    let command = if start.command.is_empty() { format!("({})", start.subresource) } else { start.command.join(" ") };
    let (id, time, pod) =
        (start.id.to_string(), rfc3339(start.time.into()), format!("{}/{}", start.namespace, start.pod));
    let user = start.user.as_deref().unwrap_or_default();
    [&*id, &time, user, &start.cluster, &pod, &length.unwrap_or_default(), state, &command].map(cell)
}
