//! `spokegate suspend` and `resume`: set and unset `spec.suspended` of Spokes.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Api, ResourceExt,
    api::{PartialObjectMeta, Patch, PatchParams},
};
use serde_json::json;
use spokegate_api::{
    Listed,
    spoke::{SUSPENDED_BY_ANNOTATION, Spoke},
};
use spokegate_types::names::ClusterName;

use crate::{
    client::status_code,
    destination::require_no_gateway,
    hub::Hub,
    terminal::{json_line, print_ignoring_epipe},
};

#[derive(clap::Args)]
pub struct Args {
    /// The names of their Spokes
    #[arg(value_name = "CLUSTER", required = true)]
    clusters: Vec<ClusterName>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Suspend,
    Resume,
}

/// A cluster that fails does not keep the others from being changed.
pub async fn run(action: Action, args: Args, hub: &Hub, json: bool) -> Result<()> {
    // A Spoke in a managed cluster suspends nothing, and a hub suspended through its own gateway cannot be resumed there.
    require_no_gateway(hub).await?;
    let (mut changed, mut failures) = (Vec::new(), Vec::new());
    for cluster in BTreeSet::from_iter(args.clusters) {
        match apply(action, &cluster, hub).await {
            Ok(()) => changed.push(cluster.to_string()),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    print_ignoring_epipe(&match action {
        Action::Suspend if json => json_line(&json!({"suspended": changed})),
        Action::Resume if json => json_line(&json!({"resumed": changed})),
        Action::Suspend => changed.iter().map(|cluster| format!("Suspended {cluster}.\n")).collect(),
        Action::Resume => changed.iter().map(|cluster| format!("Resumed {cluster}.\n")).collect(),
    })?;
    ensure!(failures.is_empty(), "{}", failures.join(". "));
    Ok(())
}

async fn apply(action: Action, cluster: &ClusterName, hub: &Hub) -> Result<()> {
    let (spokes, params) = (Api::<Listed<PartialObjectMeta<Spoke>>>::all(hub.client()?), PatchParams::default());
    let patch = Patch::Merge(json!({"spec": {"suspended": action == Action::Suspend}}));
    // Only the metadata is read, so a Spoke with a field that this release cannot read is no error.
    let spoke = match hub.request(spokes.patch(cluster.as_str(), &params, &patch)).await {
        Err(error) if status_code(&error) == Some(404) => {
            bail!("the cluster {cluster} is not registered; `spokegate status` lists those that are")
        }
        patched => patched.with_context(|| format!("cannot update the Spoke {cluster}"))?,
    };
    if let (Action::Resume, Some(cause)) = (action, spoke.annotations().get(SUSPENDED_BY_ANNOTATION)) {
        bail!(
            "{cluster} stays suspended: spec.suspended is unset, but the annotation {SUSPENDED_BY_ANNOTATION} says \
             {cause:?}; remove that cause"
        );
    }
    Ok(())
}
