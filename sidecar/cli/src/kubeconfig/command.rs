//! Chooses the clusters, and prints or merges their kubeconfig.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use spokegate_types::names::ClusterName;

use super::{
    argocd,
    entries::{self, ContextSpec, FleetScope},
    expiry::{self, FileCredentials},
    merge::{self, yaml},
    prune::Prune,
    selection::{LabelsByCluster, Lister},
};
use crate::{
    destination::Destination,
    gateway::GatewayArgs,
    hub::Hub,
    terminal::{self, sanitize},
};

#[derive(clap::Args)]
pub struct Args {
    /// All, if none is named
    #[arg(value_name = "CLUSTER")]
    clusters: Vec<ClusterName>,
    /// Only the Spokes with these labels, as for kubectl
    #[arg(short = 'l', long, conflicts_with = "clusters")]
    selector: Option<String>,
    /// Add the contexts to your kubeconfig, or to FILE, instead of printing them
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true)]
    merge: Option<Option<PathBuf>>,
    /// Include the context "fleet", which reads from all of these clusters at once
    #[arg(long)]
    fleet: bool,
    /// In that context, a cluster that fails is a warning, not an error
    #[arg(long, requires = "fleet")]
    partial: bool,
    /// Merge, and remove the contexts of clusters that are gone
    #[arg(long)]
    prune: bool,
    /// Put this before the name of each context
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
    /// Use <cluster>.<domain>, for clients that drop the path of a server URL
    #[arg(long)]
    by_host: bool,
    /// Print Argo CD's cluster Secrets instead
    #[arg(long, conflicts_with_all = ["merge", "fleet", "prune"])]
    argocd: bool,
    #[command(flatten)]
    gateway: GatewayArgs,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let (user_name, user) = (&hub.config.user_name, &hub.config.user);
    let files = if args.argocd { FileCredentials::Copied } else { FileCredentials::Referenced };
    let mut warnings = expiry::check(user, files, Timestamp::now())?;
    let needs_no_server = args.gateway.is_complete() && !args.clusters.is_empty() && !args.by_host;
    let destination = if needs_no_server { None } else { Some(Destination::of(hub).await?) };
    let (mut gateway, by_host) = match destination {
        Some(destination) if args.by_host => args
            .gateway
            .locate_with_domain(hub, destination)
            .await
            .map(|(gateway, by_host)| (gateway, Some(by_host)))?,
        _ => (args.gateway.locate(hub, destination.filter(|_| !args.gateway.is_complete())).await?, None),
    };
    let lister = Lister { hub, gateway: &gateway, destination };
    let mut specs = Vec::new();
    for (cluster, labels) in select_clusters(&args, &lister).await? {
        specs.push(ContextSpec::cluster(by_host.as_ref().unwrap_or(&gateway), &args.prefix, &cluster, labels));
    }
    if args.fleet {
        entries::add_fleet(&mut specs, &gateway, &args.prefix, &fleet_path(&args));
    }
    let listing = if args.prune { Some(lister.list(None).await?) } else { None };
    // Argo CD runs elsewhere, so the way to the context's own server says nothing of its way to another.
    if args.argocd && args.gateway.names_server() && gateway.settings.proxy_url.take().is_some() {
        warnings.push("The context's proxy-url is not copied. If Argo CD needs one, add proxyUrl to config.".into());
    }
    let generated = entries::build(&specs, &gateway, user_name, user);
    let render = |document| if json { Ok(format!("{document:#}\n")) } else { yaml(&document) };
    let Some(file) = args.merge.or(args.prune.then_some(None)) else {
        let document = if args.argocd { argocd::secrets(&specs, &gateway, user)? } else { json!(generated) };
        warnings.iter().for_each(|warning| eprintln!("{warning}"));
        return Ok(terminal::print_secret(&render(document)?)?);
    };

    let file = file.as_ref().or(hub.files.first()).context("there is no home directory; use --merge=FILE")?;
    let prune = listing.map(|listing| Prune { gateway: &gateway, listing, user });
    let pruned = merge::into_file(file, generated, user_name, &hub.files.load_without(file)?, prune.as_ref())?;
    if pruned.contains(&hub.config.context) {
        warnings.push("The context in use is gone. Choose another with `kubectl config use-context`.".into());
    }
    warnings.iter().for_each(|warning| eprintln!("{warning}"));
    let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
    if json {
        return Ok(terminal::print(&render(json!({"file": file, "contexts": names, "pruned": pruned}))?)?);
    }
    if !names.is_empty() {
        terminal::print(&format!("{} has the contexts {}.\n", file.display(), names.join(", ")))?;
    }
    if !pruned.is_empty() {
        terminal::print(&format!("Removed the contexts {}.\n", sanitize(&pruned.join(", "))))?;
    }
    Ok(())
}

fn fleet_path(args: &Args) -> String {
    let scope = match args.selector.as_deref().filter(|selector| !selector.trim().is_empty()) {
        Some(selector) => FleetScope::Labels(selector),
        None if args.clusters.is_empty() => FleetScope::All,
        None => FleetScope::Only(&args.clusters),
    };
    format!("{}{}", if args.partial { "partial/" } else { "" }, scope.path())
}

/// Named clusters are not validated if the user may not list Spokes.
async fn select_clusters(args: &Args, lister: &Lister<'_>) -> Result<LabelsByCluster> {
    if args.clusters.is_empty() {
        let clusters = lister.list(args.selector.as_deref()).await?.clusters;
        ensure!(!clusters.is_empty() || args.prune, "no cluster matches; `spokegate clusters` lists them");
        return Ok(clusters);
    }
    let spokes = if args.gateway.is_complete() { None } else { lister.spokes(None).await? };
    let Some(mut known) = spokes else {
        return Ok(args.clusters.iter().map(|cluster| (cluster.clone(), BTreeMap::new())).collect());
    };
    if let Some(unknown) = args.clusters.iter().find(|cluster| !known.contains_key(*cluster)) {
        bail!("the cluster {unknown} is not registered; `spokegate status` lists those that are");
    }
    known.retain(|cluster, _| args.clusters.contains(cluster));
    Ok(known)
}
