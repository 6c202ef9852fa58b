//! Writes the Lock, and says what it does not cover.

use std::{
    io::{self, IsTerminal},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, PostParams},
};
use serde_json::json;
use spokegate_api::{access::parse_duration, timestamp::rfc3339};

use super::{
    target::{Target, list_locks},
    unnamed_callers,
};
use crate::{
    backup::Kind,
    hub::Hub,
    terminal::{json_line, print_ignoring_epipe, sanitize},
};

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

    let existing = locks.iter().find(|lock| target.owns(lock) && lock.metadata.deletion_timestamp.is_none());
    let is_free = |name: &String| !locks.iter().any(|lock| lock.name_any() == *name);
    let mut lock = match (existing, target.lock_names().into_iter().find(is_free)) {
        (Some(existing), _) => existing.clone(),
        (None, name) => {
            DynamicObject::new(&name.context("other Locks have taken the names for this one")?, &Kind::Lock.resource())
        }
    };
    let message = args.message.as_deref().or_else(|| existing?.data["spec"]["message"].as_str());
    let until = args.duration.map(|duration| rfc3339(SystemTime::now() + duration));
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

async fn lockout_warning(target: &Target, hub: &Hub) -> Option<String> {
    let ask = async {
        let api = Api::<SelfSubjectReview>::all(hub.client()?);
        let review = hub.request(api.create(&PostParams::default(), &SelfSubjectReview::default())).await?;
        review.status.and_then(|status| status.user_info).context("the hub names no user")
    };
    let caller = match ask.await {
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
