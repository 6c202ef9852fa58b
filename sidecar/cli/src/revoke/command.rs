//! The arguments of `revoke`, its three modes, and what they print.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_storage::revocation::{CONFIG_MAP, Revocation, Revocations};

use super::{
    input::{Input, is_name_character},
    record::{Enforcement, OnLostRecord, RevocationRecord, remove_keys, wait_until_enforced},
};
use crate::{
    hub::Hub,
    terminal::{print, print_ignoring_epipe, progress, sanitize},
};

#[derive(clap::Args)]
pub struct Args {
    /// Certificates or CRLs, in PEM or DER; - is standard input. With --undo, names of revocations
    #[arg(value_name = "FILE", required_unless_present_any = ["list", "new_record"])]
    files: Vec<String>,
    /// The name to record them under [default: the file's]
    #[arg(long, value_parser = parse_name, conflicts_with = "undo")]
    name: Option<String>,
    /// Undo the named revocations
    #[arg(long)]
    undo: bool,
    /// Show what is revoked, and under which names
    #[arg(long, conflicts_with_all = ["files", "name", "undo"])]
    list: bool,
    /// If the hub's record of revocations is lost, start a new one with these files
    #[arg(long, conflicts_with_all = ["undo", "list"])]
    new_record: bool,
    /// How long to wait until every hub replica enforces the change
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

fn parse_name(text: &str) -> Result<String> {
    ensure!(
        !text.is_empty() && !text.starts_with('-') && text.chars().all(is_name_character),
        "a name has letters, digits and . _ - @ only, and does not begin with -"
    );
    Ok(text.into())
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    hub.require_namespace().await?;
    if args.list {
        list(&RevocationRecord::read(hub).await?.revocations, json)
    } else if args.undo {
        undo(&args, hub, json).await
    } else {
        revoke(&args, hub, json).await
    }
}

async fn revoke(args: &Args, hub: &Hub, json: bool) -> Result<()> {
    let inputs: Result<Vec<_>> = args.files.iter().map(|path| Input::read(path)).collect();
    let inputs = inputs.context("nothing was revoked")?;
    let add = |revocations: &mut Revocations| -> Vec<(String, &Revocation)> {
        let named = inputs.iter().filter(|input| !input.revocation.is_empty()).map(|input| {
            let name = args.name.clone().unwrap_or_else(|| input.free_name(revocations));
            revocations.add(&name, &input.revocation);
            (name, &input.revocation)
        });
        named.collect()
    };
    let on_lost = if args.new_record { OnLostRecord::StartEmpty } else { OnLostRecord::Fail };
    let added = RevocationRecord::update(hub, on_lost, add).await?;
    for input in &inputs {
        input.notes.iter().for_each(|note| eprintln!("{}: {}", input.file_name, sanitize(note)));
    }
    if !json {
        for (name, revocation) in &added {
            print_ignoring_epipe(&lines(&format!("Revoked as {name}:"), revocation))?;
        }
    }
    let enforcement = await_enforcement(hub, args.timeout).await?;
    let stored = RevocationRecord::read(hub).await?.revocations;
    for (name, revocation) in &added {
        ensure!(stored.covers(name, revocation), "{name} was undone meanwhile; revoke it again");
    }
    let added: Vec<_> = added.iter().map(|(name, revocation)| to_json(name, revocation)).collect();
    print_result(&enforcement, json.then(|| json!({"revoked": added})))
}

async fn undo(args: &Args, hub: &Hub, json: bool) -> Result<()> {
    let before = RevocationRecord::read(hub).await?.revocations;
    let mut names = BTreeSet::new();
    for argument in &args.files {
        names.extend(names_for(argument, &before)?);
    }
    remove_keys(hub, &names).await?;
    RevocationRecord::update(hub, OnLostRecord::Fail, |all| names.iter().for_each(|name| all.undo(name))).await?;
    let enforcement = await_enforcement(hub, args.timeout).await?;
    let after = RevocationRecord::read(hub).await?.revocations;
    let mut undone = Vec::new();
    for (name, revocation) in before.iter().filter(|(name, _)| names.contains(*name)) {
        let shown = sanitize(name);
        ensure!(after.get(name).is_none(), "{shown} is revoked again; see what writes the ConfigMap {CONFIG_MAP}");
        for (other, _) in after.iter().filter(|(_, other)| revocation.digests().any(|digest| other.contains(digest))) {
            eprintln!("{shown}: what it has in common with {} stays revoked under that name.", sanitize(other));
        }
        if !json {
            print_ignoring_epipe(&lines(&format!("Undid {name}:"), revocation))?;
        }
        undone.push(to_json(name, revocation));
    }
    print_result(&enforcement, json.then(|| json!({"undone": undone})))
}

/// `argument` is a revocation's name or the revoked file. Fails if it is both and they disagree.
fn names_for(argument: &str, revocations: &Revocations) -> Result<Vec<String>> {
    let shown = sanitize(argument);
    let file = Path::new(argument).is_file().then(|| Input::read(argument).ok()).flatten();
    let in_file = revocations.iter().filter(|(_, stored)| file.as_ref().is_some_and(|it| it.revocation.covers(stored)));
    let in_file: Vec<String> = in_file.map(|(name, _)| name.clone()).collect();
    if revocations.get(argument).is_none() {
        ensure!(!in_file.is_empty(), "no revocation is named {shown}; `spokegate revoke --list` shows the names");
        return Ok(in_file);
    }
    ensure!(
        in_file.is_empty() || in_file.iter().any(|name| name == argument),
        "the file {shown} is revoked as {}, and the name {shown} is of something else; undo that name, or run this \
         in a directory without the file",
        sanitize(&in_file.join(", "))
    );
    Ok(vec![argument.into()])
}

fn list(revocations: &Revocations, json: bool) -> Result<()> {
    let text = if json {
        let all: Vec<_> = revocations.iter().map(|(name, revocation)| to_json(name, revocation)).collect();
        format!("{}\n", json!({"revoked": all}))
    } else {
        revocations.iter().map(|(name, revocation)| lines(&format!("{name}:"), revocation)).collect()
    };
    Ok(print(if text.is_empty() { "Nothing is revoked.\n" } else { &text })?)
}

async fn await_enforcement(hub: &Hub, timeout: Duration) -> Result<Enforcement> {
    let enforced = progress("Waiting for the hub's replicas", wait_until_enforced(hub, timeout)).await;
    enforced.context("the change is recorded, but may not be in force yet")
}

fn print_result(Enforcement { replicas, unready }: &Enforcement, json: Option<Value>) -> Result<()> {
    if let Some(mut value) = json {
        (value["enforcedBy"], value["unready"]) = (json!(replicas), json!(unready));
        return Ok(print_ignoring_epipe(&format!("{value}\n"))?);
    }
    let names = |pods: &BTreeSet<String>| sanitize(&Vec::from_iter(pods.iter().cloned()).join(", "));
    print_ignoring_epipe(&format!("In force on every ready hub replica: {}\n", names(replicas)))?;
    if !unready.is_empty() {
        print_ignoring_epipe(&format!("Not ready, and not confirmed: {}\n", names(unready)))?;
    }
    Ok(())
}

fn lines(prefix: &str, revocation: &Revocation) -> String {
    let certificates =
        revocation.certificates().map(|(subject, expiry)| format!("{subject}, expiry {}", expiry.date()));
    let serials = match revocation.serial_count() {
        0 => None,
        1 => Some("1 serial number".into()),
        count => Some(format!("{count} serial numbers")),
    };
    certificates.chain(serials).map(|what| sanitize(&format!("{prefix} {what}")) + "\n").collect()
}

fn to_json(name: &str, revocation: &Revocation) -> Value {
    let certificates: Vec<_> = (revocation.certificates())
        .map(|(subject, expiry)| json!({"subject": subject, "expiry": expiry.date().to_string()}))
        .collect();
    json!({"name": name, "certificates": certificates, "serialNumbers": revocation.serial_count()})
}
