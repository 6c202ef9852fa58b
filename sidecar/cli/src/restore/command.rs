//! Prints the restore plan, and applies it.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::PostParams;
use serde_json::json;

use super::{
    plan::plan,
    step::{Action, Stage, Step},
};
use crate::{
    backup::{Backup, Objects},
    client::status_code,
    destination::require_no_gateway,
    hub::Hub,
    replicas::ready_replicas,
    revoke::wait_until_enforced,
    terminal::{print_ignoring_epipe, progress, read_input, sanitize},
};

/// A running hub writes the same objects. After a conflict, the rest is planned again.
const MAX_ATTEMPTS: usize = 10;
const CONCURRENT_WRITES: usize = 16;
const ENFORCEMENT_TIMEOUT: Duration = Duration::from_secs(30);
/// Every replica enforces a Lock within this time. None reports that it does.
const LOCK_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The file of `spokegate backup`, or all the files of one backup made with `kubectl get`; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

enum Outcome {
    Done,
    /// An object changed after it was read.
    Conflict,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let backup = read(&args.files)?;
    require_no_gateway(hub).await?;
    // The backup's own namespace is not a typo, and may be restored before the chart is installed.
    if backup.namespace.as_ref() != Some(&hub.namespace) {
        hub.require_namespace().await?;
    }
    let mut steps = plan(&backup.objects, &Objects::list(hub).await?)?;
    print_ignoring_epipe(&if json { to_json(&steps, args.dry_run) } else { steps.iter().filter_map(line).collect() })?;
    let count = |steps: &[Step], verb| steps.iter().filter(|step| step.action.verb() == verb).count();
    let [create, update, keep, unchanged] = ["create", "update", "keep", "unchanged"].map(|verb| count(&steps, verb));
    let print_text = |text: &str| if json { Ok(()) } else { print_ignoring_epipe(text) };
    print_text(&format!("{create} to create, {update} to update, {keep} kept, {unchanged} unchanged.\n"))?;

    let mut shown: BTreeSet<String> = steps.iter().filter_map(line).collect();
    let mut attempts = 1;
    while !args.dry_run && matches!(progress("Restoring", apply(&steps, hub)).await?, Outcome::Conflict) {
        ensure!(attempts < MAX_ATTEMPTS, "the hub's objects keep changing; run the restore again to finish it");
        attempts += 1;
        steps = plan(&backup.objects, &Objects::list(hub).await?)?;
        steps.iter().filter_map(line).filter(|line| shown.insert(line.clone())).for_each(|line| eprint!("{line}"));
    }
    if let Some(Step { kind, name, reason, .. }) = steps.iter().find(|step| matches!(step.action, Action::Fail)) {
        let failed = count(&steps, "fail");
        bail!(sanitize(&format!("{failed} of the objects cannot be restored. {kind} {name}: {reason}")));
    }
    Ok(print_text(match (create + update, args.dry_run) {
        (0, _) => "Nothing to change.\n",
        (_, true) => "Nothing was changed, since this is a dry run.\n",
        (_, false) => "Restored. `spokegate status` shows the agents as they return.\n",
    })?)
}

fn read(files: &[PathBuf]) -> Result<Backup> {
    let mut backup = Backup::default();
    for path in files {
        let shown = sanitize(&path.to_string_lossy());
        let bytes = read_input(path).with_context(|| format!("cannot read {shown}"))?;
        backup.read(&bytes).with_context(|| format!("cannot use {shown}"))?;
    }
    Ok(backup)
}

async fn apply(steps: &[Step], hub: &Hub) -> Result<Outcome> {
    for stage in steps.chunk_by(|one, next| one.stage == next.stage) {
        let writes = stream::iter(stage).map(|step| write(step, hub)).buffer_unordered(CONCURRENT_WRITES);
        if writes.try_collect::<Vec<_>>().await?.iter().any(|outcome| matches!(outcome, Outcome::Conflict)) {
            return Ok(Outcome::Conflict);
        }
        let first = &stage[0];
        let is_write = |step: &Step| matches!(step.action, Action::Write(_));
        let has_later_write = steps.iter().any(|step| step.stage > Stage::Locks && is_write(step));
        if first.stage == Stage::Locks && stage.iter().any(is_write) && has_later_write {
            tokio::time::sleep(LOCK_DELAY).await;
        }
        // A replica that starts later reads the revocations before it serves.
        if first.stage == Stage::Revocations && is_write(first) && ready_replicas(hub).await? > 0 {
            let enforced = wait_until_enforced(hub, ENFORCEMENT_TIMEOUT).await;
            enforced.context("only the revocations were restored; run the restore again once they are in force")?;
        }
    }
    Ok(Outcome::Done)
}

async fn write(Step { kind, name, action, .. }: &Step, hub: &Hub) -> Result<Outcome> {
    let Action::Write(object) = action else { return Ok(Outcome::Done) };
    let (api, params) = (kind.api(hub)?, PostParams::default());
    let is_update = object.metadata.resource_version.is_some();
    let call =
        async { if is_update { api.replace(name, &params, object).await } else { api.create(&params, object).await } };
    let Err(error) = hub.request_quietly(call).await else { return Ok(Outcome::Done) };
    let cause = match status_code(&error) {
        Some(409) => return Ok(Outcome::Conflict),
        Some(404) if is_update => return Ok(Outcome::Conflict),
        Some(404) => format!("{error:#}; install the hub chart"),
        _ => format!("{error:#}"),
    };
    bail!(sanitize(&format!("cannot write {kind} {name}: {cause}. Running the restore again finishes it")))
}

fn line(Step { kind, name, action, reason, .. }: &Step) -> Option<String> {
    let separator = if reason.is_empty() { "" } else { ": " };
    let text = sanitize(&format!("{:<6}  {kind} {name}{separator}{reason}", action.verb()));
    (!matches!(action, Action::Unchanged)).then(|| text + "\n")
}

fn to_json(steps: &[Step], dry_run: bool) -> String {
    let steps: Vec<_> = (steps.iter())
        .map(|step| json!({"action": step.action.verb(), "kind": step.kind, "name": step.name, "reason": step.reason}))
        .collect();
    format!("{}\n", json!({"dryRun": dry_run, "steps": steps}))
}
