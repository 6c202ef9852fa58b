//! `spokegate status`: one row for each Spoke.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde::Serialize;
use spokegate_api::spoke::{self, CLUSTER_SET_LABEL, Spoke};

use crate::{
    hub::Hub,
    terminal::{self, Colour, format_age, sanitize},
};

/// Batches redraws, since a hub restart changes every Spoke at once.
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Only the Spokes with these labels, as for kubectl
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Keep showing changes
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    ready: bool,
    state: String,
    since: Option<Timestamp>,
    transport: spoke::Transport,
    agent_version: Option<String>,
    certificate_expiry: Option<Timestamp>,
    cluster_set: Option<String>,
    problems: Vec<String>,
}

impl From<&Spoke> for Row {
    fn from(spoke: &Spoke) -> Self {
        let (status, ready) = (spoke.status.clone().unwrap_or_default(), spoke.condition(spoke::READY));
        // Ready repeats the cause that Joined or Connected gives.
        let reported = [
            spoke::READY,
            spoke::IDENTIFIERS_ACCEPTED,
            spoke::SERVICES_ACCEPTED,
            spoke::PASS_THROUGH_ACCEPTED,
            spoke::CA_CURRENT,
        ];
        let failing = reported.iter().flat_map(|kind| spoke.condition(kind)).filter(|c| c.status == "False");
        Self {
            name: spoke.name_any(),
            ready: spoke.is_condition_true(spoke::READY),
            state: ready.map_or("Pending".into(), |ready| ready.reason.clone()),
            since: ready.map(|ready| ready.last_transition_time.0),
            transport: spoke.spec.transport,
            agent_version: status.agent_version,
            certificate_expiry: status.certificate_expiry.map(|time| time.0),
            cluster_set: spoke.labels().get(CLUSTER_SET_LABEL).cloned(),
            problems: failing.map(|condition| condition.message.clone()).filter(|text| !text.is_empty()).collect(),
        }
    }
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let mut rows: Vec<Row> = hub.spokes(args.selector.as_deref()).await?.iter().map(Row::from).collect();
    let redraw = args.watch && !json && terminal::supports_ansi(&std::io::stdout());
    let clear = if redraw { CLEAR_SCREEN } else { "" };
    let show = |rows: &[Row]| match json {
        true => terminal::print(&format!("{}\n", serde_json::json!({"clusters": rows}))),
        false => terminal::print(&format!("{clear}{}", table(rows, Timestamp::now()))),
    };
    show(&rows)?;
    if !args.watch {
        return Ok(());
    }

    let config = watcher::Config::default().labels(args.selector.as_deref().unwrap_or(""));
    let (store, writer) = reflector::store();
    let events = watcher(Api::<Spoke>::all(hub.client()?), config).default_backoff().reflect(writer);
    let mut batches = pin!(events.ready_chunks(10_000));
    while let Some(batch) = batches.next().await {
        match batch.last() {
            Some(Err(error)) => eprintln!("watch failed, retrying: {}", sanitize(&error.to_string())),
            Some(Ok(watcher::Event::Init | watcher::Event::InitApply(_))) | None => continue,
            Some(Ok(_)) => {
                let by_name: BTreeMap<_, _> = store.state().iter().map(|s| (s.name_any(), Row::from(&**s))).collect();
                if !by_name.values().eq(&rows) {
                    rows = by_name.into_values().collect();
                    show(&rows)?;
                }
            }
        }
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
    Ok(())
}

fn table(rows: &[Row], now: Timestamp) -> String {
    if rows.is_empty() {
        return "No clusters. `spokegate join <cluster>` adds one.\n".into();
    }
    let cells = |row: &Row| {
        let left = |expiry: Timestamp| match expiry.as_second() - now.as_second() {
            ..=0 => "expired".into(),
            seconds => format!("{} left", format_age(seconds)),
        };
        [
            Some(row.name.clone()),
            Some(row.state.clone()),
            row.since.map(|since| format_age(now.as_second() - since.as_second())),
            Some(format!("{:?}", row.transport).to_lowercase()),
            row.agent_version.clone(),
            row.certificate_expiry.map(left),
            row.cluster_set.clone(),
        ]
        .map(|cell| sanitize(cell.as_deref().unwrap_or("-")))
    };
    let heading = ["CLUSTER", "STATE", "FOR", "TRANSPORT", "AGENT", "CERTIFICATE", "SET"].map(String::from);
    let lines: Vec<_> = std::iter::once(heading).chain(rows.iter().map(cells)).collect();
    let widths: [usize; 7] =
        std::array::from_fn(|i| lines.iter().map(|line| line[i].chars().count()).max().unwrap_or(0));

    let mut text = String::new();
    for (line, row) in lines.iter().zip(std::iter::once(None).chain(rows.iter().map(Some))) {
        let mut padded: Vec<_> = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        if let Some(row) = row {
            padded[1] = if row.ready { Colour::Green } else { Colour::Red }.paint(&padded[1]);
        }
        text += &format!("{}\n", padded.join("   ").trim_end());
    }
    text += &format!("\n{} of {} ready\n", rows.iter().filter(|row| row.ready).count(), rows.len());
    for row in rows {
        text.extend(row.problems.iter().map(|problem| format!("{}: {}\n", row.name, sanitize(problem))));
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn table_aligns_columns_and_strips_control_characters() {
        let condition = json!({
            "type": "Ready", "status": "False", "reason": "Offline", "message": "gone\n\u{1b}[2J",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        let status =
            json!({"conditions": [condition], "agentVersion": "0.1.0", "certificateExpiry": "2030-02-01T03:00:00Z"});
        let spoke = |name, status| {
            let spoke = json!({"metadata": {"name": name}, "spec": {}, "status": status});
            Row::from(&serde_json::from_value(spoke).unwrap())
        };
        let text =
            table(&[spoke("edge-berlin", status), spoke("new", json!(null))], "2030-01-01T03:00:00Z".parse().unwrap());
        // The test may itself be run on a terminal.
        assert_eq!(
            text.replace("\x1b[31m", "").replace("\x1b[0m", ""),
            "CLUSTER       STATE     FOR   TRANSPORT   AGENT   CERTIFICATE   SET\n\
             edge-berlin   Offline   3h    builtin     0.1.0   31d left      -\n\
             new           Pending   -     builtin     -       -             -\n\
             \n0 of 2 ready\nedge-berlin: gone  [2J\n"
        );
    }
}
