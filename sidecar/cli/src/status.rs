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
use serde_json::json;
use spokegate_api::{
    Listed,
    spoke::{self, CLUSTER_SET_LABEL, Spoke},
};

use crate::{
    client::describe,
    hub::Hub,
    replicas::Serving,
    terminal::{self, Colour, format_age, sanitize},
};

/// Batches redraws, since a hub restart changes every Spoke at once.
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
/// No Spoke changes when the last replica stops serving.
const REPLICA_CHECK_INTERVAL: Duration = Duration::from_secs(5);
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
    kubernetes_version: Option<String>,
    labels: BTreeMap<String, String>,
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
            kubernetes_version: status.kubernetes_version,
            labels: spoke.labels().clone(),
            problems: failing.map(|condition| condition.message.clone()).filter(|text| !text.is_empty()).collect(),
        }
    }
}

/// What one run shows.
#[derive(Clone, PartialEq)]
struct View {
    rows: Vec<Row>,
    serving: Serving,
}

impl View {
    /// While no replica serves, `Ready` is only what the hub wrote last.
    fn effective_rows(&self) -> Vec<Row> {
        let is_down = matches!(self.serving, Serving::No(_));
        let effective = |row: Row| match is_down && row.ready {
            true => Row { ready: false, state: "HubUnavailable".into(), since: None, ..row },
            false => row,
        };
        self.rows.iter().cloned().map(effective).collect()
    }

    fn json(&self) -> String {
        let hub = match &self.serving {
            Serving::Yes => json!({"serving": true, "problem": null}),
            Serving::No(cause) => json!({"serving": false, "problem": cause}),
            Serving::Unknown(cause) => json!({"serving": null, "problem": cause}),
        };
        format!("{}\n", json!({"clusters": self.effective_rows(), "hub": hub}))
    }

    fn text(&self, namespace: &str) -> String {
        let note = match &self.serving {
            Serving::Yes => return table(&self.rows, Timestamp::now()),
            Serving::No(cause) => {
                format!("No hub replica can serve: {cause}. The logs of its pods in {namespace} say more.")
            }
            Serving::Unknown(cause) => {
                format!("This is the hub's last report. Whether a replica serves now is unknown: {cause}")
            }
        };
        format!("{}{}\n", table(&self.effective_rows(), Timestamp::now()), sanitize(&note))
    }
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let rows = hub.spokes(args.selector.as_deref()).await?.iter().map(Row::from).collect();
    let mut view = View { rows, serving: Serving::check(hub).await };
    let redraw = args.watch && !json && terminal::supports_ansi(&std::io::stdout());
    let clear = if redraw { CLEAR_SCREEN } else { "" };
    let show = |view: &View| {
        terminal::print(&if json { view.json() } else { format!("{clear}{}", view.text(&hub.namespace)) })
    };
    show(&view)?;
    if !args.watch {
        return Ok(());
    }

    let config = watcher::Config::default().labels(args.selector.as_deref().unwrap_or(""));
    let (store, writer) = reflector::store();
    let events = watcher(Api::<Listed<Spoke>>::all(hub.client()?), config).default_backoff().reflect(writer);
    let mut batches = pin!(events.ready_chunks(10_000));
    let mut checks = pin!(futures::stream::repeat(()).then(async |()| {
        tokio::time::sleep(REPLICA_CHECK_INTERVAL).await;
        Serving::check(hub).await
    }));
    loop {
        let shown = view.clone();
        tokio::select! {
            Some(serving) = checks.next() => view.serving = serving,
            Some(mut batch) = batches.next() => match batch.pop() {
                Some(Err(error)) => eprintln!("watch failed, retrying: {}", sanitize(&watch_failure(error, hub))),
                Some(Ok(watcher::Event::Init | watcher::Event::InitApply(_))) | None => continue,
                Some(Ok(_)) => {
                    view.rows = store.state().iter().map(|spoke| Row::from(&spoke.0)).collect();
                    view.rows.sort_by(|a, b| a.name.cmp(&b.name));
                }
            },
        }
        if view != shown {
            show(&view)?;
        }
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
}

fn watch_failure(error: watcher::Error, hub: &Hub) -> String {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    let error = match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error,
        WatchError(status) => kube::Error::Api(status),
        NoResourceVersion => return "the list has no resourceVersion".into(),
    };
    format!("{:#}", describe(error, &hub.config.server))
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
        let labels = row.labels.iter().filter(|(key, _)| *key != CLUSTER_SET_LABEL);
        let labels = labels.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        [
            Some(row.name.clone()),
            Some(row.state.clone()),
            row.since.map(|since| format_age(now.as_second() - since.as_second())),
            Some(format!("{:?}", row.transport).to_lowercase()),
            row.agent_version.clone(),
            row.certificate_expiry.map(left),
            row.cluster_set.clone(),
            row.kubernetes_version.clone(),
            Some(labels).filter(|labels| !labels.is_empty()),
        ]
        .map(|cell| cell.unwrap_or_else(|| "-".into()))
    };
    let heading = ["CLUSTER", "STATE", "FOR", "TRANSPORT", "AGENT", "CERTIFICATE", "SET", "KUBERNETES", "LABELS"]
        .map(String::from);
    let lines: Vec<_> = std::iter::once(heading).chain(rows.iter().map(cells)).collect();

    let mut text = String::new();
    for (mut padded, row) in terminal::align(&lines).into_iter().zip(std::iter::once(None).chain(rows.iter().map(Some)))
    {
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
    use super::*;

    #[test]
    fn table_aligns_columns_and_strips_control_characters() {
        let condition = json!({
            "type": "Ready", "status": "False", "reason": "Offline", "message": "gone\n\u{1b}[2J",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        let mut status =
            json!({"conditions": [condition], "agentVersion": "0.1.0", "certificateExpiry": "2030-02-01T03:00:00Z"});
        status["kubernetesVersion"] = json!("v1\u{9b}2J\u{202e}");
        let spoke = |name, status| {
            let spoke =
                json!({"metadata": {"name": name, "labels": {"env": "prod", "a": "b"}}, "spec": {}, "status": status});
            Row::from(&serde_json::from_value(spoke).unwrap())
        };
        let text =
            table(&[spoke("edge-berlin", status), spoke("new", json!(null))], "2030-01-01T03:00:00Z".parse().unwrap());
        // The test may itself be run on a terminal.
        assert_eq!(
            text.replace("\x1b[31m", "").replace("\x1b[0m", ""),
            "CLUSTER       STATE     FOR   TRANSPORT   AGENT   CERTIFICATE   SET   KUBERNETES   LABELS\n\
             edge-berlin   Offline   3h    builtin     0.1.0   31d left      -     v1 2J        a=b,env=prod\n\
             new           Pending   -     builtin     -       -             -     -            a=b,env=prod\n\
             \n0 of 2 ready\nedge-berlin: gone  [2J\n"
        );
    }
}
