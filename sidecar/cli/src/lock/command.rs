//! Writes the Lock, and says what it does not cover.

use std::{
    io::{self, IsTerminal},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams, PartialObjectMeta, PostParams},
};
use serde_json::json;
use spokegate_api::{access::parse_duration, timestamp::timestamp};

use super::{
    target::{Target, list_locks, until},
    unnamed_callers,
};
use crate::{
    backup::Kind,
    hub::Hub,
    terminal::{json_line, print_ignoring_epipe, sanitize},
};

const HUB_PODS: &str = "app.kubernetes.io/name=spokegate-hub";
const ENFORCES_LOCKS: &str = "spokegate.io/enforces-locks";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// What a locked caller is told
    #[arg(short, long, alias = "reason")]
    message: Option<String>,
    /// Only for this long [default: until `spokegate unlock`]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Do not ask, even if this locks you out
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let (target, (api, locks)) = (&args.target, list_locks(hub).await?);
    if let Some(warning) = lockout_warning(target, hub).await {
        eprintln!("{}", sanitize(&format!("warning: {warning}. `spokegate unlock` needs the hub's API server.")));
        ensure!(args.yes || confirm()?, "nothing was locked; pass --yes to lock {target} all the same");
    }

    // One that holds on some clusters only stays as it is, beside the new one.
    let is_replaced = |lock: &&DynamicObject| {
        target.owns(lock)
            && lock.metadata.deletion_timestamp.is_none()
            && lock.data["spec"]["clusterSelector"].is_null()
    };
    let existing = locks.iter().find(is_replaced);
    let is_free = |name: &String| !locks.iter().any(|lock| lock.name_any() == *name);
    let mut lock = match (existing, target.lock_names().into_iter().find(is_free)) {
        (Some(existing), _) => existing.clone(),
        (None, name) => {
            DynamicObject::new(&name.context("other Locks have taken the names for this one")?, &Kind::Lock.resource())
        }
    };
    let message = args.message.as_deref().or_else(|| existing?.data["spec"]["message"].as_str());
    let asked = args.duration.map(|duration| timestamp(SystemTime::now() + duration).0);
    let end = existing.map_or(asked, |existing| Some(until(existing)?.max(asked?)));
    if end != asked {
        eprintln!("warning: the existing Lock holds for longer, and is not shortened; to do that, unlock first");
    }
    let until = end.map(|end| end.to_string());
    let mut spec = json!({target.field(): [target.name()]});
    for (field, value) in [("message", message), ("until", until.as_deref())] {
        value.into_iter().for_each(|value| spec[field] = value.into());
    }
    (lock.types, lock.data) = (Some(Kind::Lock.types()), json!({"spec": spec}));
    let (name, params) = (lock.name_any(), PostParams::default());
    let written = match existing {
        Some(_) => hub.request(api.replace(&name, &params, &lock)).await,
        None => hub.request(api.create(&params, &lock)).await,
    };
    written.with_context(|| format!("cannot write the Lock {name}"))?;
    require_enforcement(hub).await.with_context(|| format!("the Lock {name} is written, but does not hold yet"))?;

    if !json {
        let time = until.as_ref().map(|until| format!(" until {until}")).unwrap_or_default();
        let effect = "Within 5 s the gateway refuses their requests, and ends their streams.";
        print_ignoring_epipe(&(sanitize(&format!("Locked {target}{time}, by the Lock {name}. {effect}")) + "\n"))?;
    }
    let open = unnamed_callers::find(hub).await;
    let text = match (json, open.is_empty()) {
        (true, _) => {
            json_line(&json!({"name": name, target.kind(): target.name(), "until": until, "openToAnyone": open}))
        }
        (false, true) => String::new(),
        (false, false) => {
            let lines: String = open.iter().map(|line| format!("  {}\n", sanitize(line))).collect();
            format!("No Lock holds a caller with no name, to whom these are open:\n{lines}")
        }
    };
    Ok(print_ignoring_epipe(&text)?)
}

/// The chart's admission policy sees only the Deployment, whose earlier pods serve on while an upgrade is stuck.
async fn require_enforcement(hub: &Hub) -> Result<()> {
    let params = ListParams::default().labels(HUB_PODS).fields("status.phase=Running");
    match hub.request(hub.namespaced::<Pod>()?.list_metadata(&params)).await {
        Ok(pods) => {
            let enforces = |pod: &&PartialObjectMeta<Pod>| pod.annotations().contains_key(ENFORCES_LOCKS);
            let old: Vec<_> = pods.iter().filter(|pod| !enforces(pod)).map(ResourceExt::name_any).collect();
            ensure!(old.is_empty(), "these pods are from before Locks; finish the hub's upgrade: {}", old.join(", "));
        }
        Err(error) => {
            eprintln!(
                "{}",
                sanitize(&format!("warning: cannot check that each pod of the hub enforces it: {error:#}"))
            );
        }
    }
    Ok(())
}

async fn lockout_warning(target: &Target, hub: &Hub) -> Option<String> {
    let caller = match hub.caller().await {
        Ok(caller) => caller,
        Err(error) => {
            return Some(format!("this may lock you out of the gateway: cannot tell who you are ({error:#})"));
        }
    };
    let own_names = if target.is_group() { caller.groups.unwrap_or_default() } else { Vec::from_iter(caller.username) };
    let relation = if target.is_group() { "are in" } else { "are" };
    (own_names.iter().any(|name| name == target.name()))
        .then(|| format!("you {relation} {target}, so this locks you out of the gateway"))
}

/// Without a terminal the answer is no.
fn confirm() -> io::Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        eprint!("Lock all the same? [y/N] ");
        io::stdin().read_line(&mut answer)?;
    }
    Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}
