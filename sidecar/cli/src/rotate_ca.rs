//! `spokegate rotate-ca`: starts a rotation of the fleet CA, and shows its progress.

use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde::Serialize;
use serde_json::json;
use spokegate_storage::fleet_ca::{self, AgentTrustStatus, FleetCa, ROTATE_ANNOTATION, RotationRequest, STATE_KEY};

use crate::{
    hub::Hub,
    terminal::{self, print_ignoring_epipe},
};

/// Each poll lists every Spoke.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than it takes another replica to take over the Lease.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(60);
/// Keeps the text readable; `-o json` lists all.
const MAX_NAMES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// For a leaked or lost key: wait at most a minute per stage; a cluster that misses it must join again
    #[arg(long)]
    force: bool,
    /// Only show the rotation's progress
    #[arg(long, conflicts_with = "force")]
    status: bool,
    /// Return once the rotation has started; the hub completes it
    #[arg(long, conflicts_with = "status")]
    no_wait: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    Stable,
    Trusting,
    Signing,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Progress {
    stage: Stage,
    signer: String,
    deadline: Option<String>,
    /// The clusters that the stage waits for.
    awaited: Vec<String>,
    /// Clusters that missed a rotation, and are renewed when they reconnect.
    behind: Vec<String>,
    must_join_again: Vec<String>,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> anyhow::Result<()> {
    hub.require_namespace().await?;
    if !args.status {
        terminal::progress("Waiting for the hub to accept the request", start(hub, args.force)).await?;
    }
    let mut shown = None;
    loop {
        let ca = parse_fleet_ca(get_secret(hub).await?.as_ref())?;
        let spokes = hub.spokes(None).await?;
        let progress = Progress::new(&ca, &spokes.iter().map(AgentTrustStatus::from).collect::<Vec<_>>());
        let is_last = args.status || args.no_wait || ca.rotation.is_none();
        if json && is_last {
            print_ignoring_epipe(&format!("{}\n", json!(progress)))?;
        } else if !json && shown.as_ref() != Some(&progress) {
            print_ignoring_epipe(&progress.text())?;
        }
        if is_last {
            return Ok(());
        }
        shown = Some(progress);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn get_secret(hub: &Hub) -> anyhow::Result<Option<Secret>> {
    let secret = hub.request_quietly(hub.namespaced()?.get_opt(fleet_ca::NAME)).await;
    secret.with_context(|| format!("cannot read the Secret {}", fleet_ca::NAME))
}

fn parse_fleet_ca(secret: Option<&Secret>) -> anyhow::Result<FleetCa> {
    let advice = "restore it from a backup, or add --force, after which every cluster must join again";
    let bytes = secret.and_then(|secret| secret.data.as_ref()?.get(STATE_KEY));
    let bytes = bytes.with_context(|| format!("the Secret {} is missing or empty; {advice}", fleet_ca::NAME))?;
    FleetCa::read(&bytes.0)
        .map_err(|error| anyhow::anyhow!("cannot use the Secret {}: {error}; {advice}", fleet_ca::NAME))
}

/// Returns once the hub has accepted the request. A staged rotation in progress is left to run.
async fn start(hub: &Hub, force: bool) -> anyhow::Result<()> {
    let secret = get_secret(hub).await?;
    let before = if force { parse_fleet_ca(secret.as_ref()).ok() } else { Some(parse_fleet_ca(secret.as_ref())?) };
    if !force && before.as_ref().is_some_and(|ca| ca.rotation.is_some()) {
        return Ok(());
    }
    let request = if force { RotationRequest::Forced } else { RotationRequest::Staged };
    let annotated = json!({"metadata": {"name": fleet_ca::NAME, "annotations": {ROTATE_ANNOTATION: request.as_str()}}});
    let secrets = hub.namespaced::<Secret>()?;
    let written = match secret {
        Some(_) => {
            hub.request_quietly(secrets.patch(fleet_ca::NAME, &PatchParams::default(), &Patch::Merge(annotated))).await
        }
        None => hub.request_quietly(secrets.create(&PostParams::default(), &serde_json::from_value(annotated)?)).await,
    };
    let mut secret = Some(written.with_context(|| format!("cannot write the Secret {}", fleet_ca::NAME))?);
    let deadline = tokio::time::Instant::now() + ACCEPT_TIMEOUT;
    while secret.as_ref().is_some_and(|secret| secret.annotations().contains_key(ROTATE_ANNOTATION)) {
        ensure!(
            tokio::time::Instant::now() < deadline,
            "no hub replica has accepted the request; it stays pending until one does"
        );
        tokio::time::sleep(POLL_INTERVAL / 5).await;
        secret = get_secret(hub).await?;
    }
    ensure!(
        before != Some(parse_fleet_ca(secret.as_ref())?),
        "the hub uses your own CA (certificates.existingCASecret); put a new one in that Secret, and it rotates by itself"
    );
    Ok(())
}

impl Progress {
    fn new(ca: &FleetCa, spokes: &[AgentTrustStatus]) -> Self {
        let agents: Vec<AgentTrustStatus> = spokes.iter().filter(|spoke| spoke.issuer.is_some()).cloned().collect();
        let with_issuer = |test: &dyn Fn(&str) -> bool| {
            agents.iter().filter(|it| it.issuer.as_deref().is_some_and(test)).map(|it| it.cluster.clone()).collect()
        };
        let signer = ca.signer_id();
        Self {
            stage: match (&ca.rotation, ca.incoming()) {
                (None, _) => Stage::Stable,
                (Some(_), Some(_)) => Stage::Trusting,
                (Some(_), None) => Stage::Signing,
            },
            deadline: ca.rotation.as_ref().map(|it| humantime::format_rfc3339_seconds(it.deadline).to_string()),
            awaited: ca.pending_agents(&agents, SystemTime::now()).into_iter().map(str::to_owned).collect(),
            behind: with_issuer(&|issuer| ca.rotation.is_none() && issuer != signer && ca.is_known_ca(issuer)),
            must_join_again: with_issuer(&|issuer| !ca.is_known_ca(issuer)),
            signer,
        }
    }

    fn text(&self) -> String {
        let mut text = match self.stage {
            Stage::Trusting => "Stage 1 of 2: agents add the new CA to their trust bundle.\n".to_owned(),
            Stage::Signing => format!("Stage 2 of 2: the new CA {} reissues every certificate.\n", self.signer),
            Stage::Stable => format!("No rotation is under way. Only the CA {} is trusted.\n", self.signer),
        };
        let waiting = format!("Waiting until {} for", self.deadline.as_deref().unwrap_or_default());
        for (label, clusters) in [
            (waiting.as_str(), &self.awaited),
            ("Renewed when they return", &self.behind),
            ("Must join again (spokegate join <cluster>)", &self.must_join_again),
        ] {
            let (named, rest) = clusters.split_at(clusters.len().min(MAX_NAMES_SHOWN));
            let rest = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            if !named.is_empty() {
                text += &format!("  {label}: {}{rest}\n", named.join(", "));
            }
        }
        text
    }
}
