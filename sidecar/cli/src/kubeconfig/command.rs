//! Chooses the clusters, and builds their kubeconfig.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::{
    ResourceExt,
    config::{Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext},
};
use spokegate_types::names::ClusterName;

use super::{
    argocd::{self, ContextSpec},
    entry_names::without_suffix,
    expiry::{self, FileCredentials},
    merge::{self, yaml},
};
use crate::{
    client::status_code,
    destination::{Destination, NotTheHub},
    gateway::{Gateway, GatewayArgs},
    hub::Hub,
    terminal,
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
    /// Put this before the name of each context
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
    /// Use <cluster>.<domain>, for clients that drop the path of a server URL
    #[arg(long)]
    by_host: bool,
    /// Print Argo CD's cluster Secrets instead
    #[arg(long, conflicts_with = "merge")]
    argocd: bool,
    #[command(flatten)]
    gateway: GatewayArgs,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let files = if args.argocd { FileCredentials::Copied } else { FileCredentials::Referenced };
    let mut warnings = expiry::check(&hub.config.user, files, Timestamp::now())?;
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
    // Argo CD runs elsewhere, so the way to the context's own server says nothing of its way to another.
    if args.argocd && args.gateway.names_server() && gateway.settings.proxy_url.take().is_some() {
        warnings.push("The context's proxy-url is not copied. If Argo CD needs one, add proxyUrl to config.".into());
    }
    let mut specs = Vec::new();
    for (cluster, labels) in select_clusters(&args, hub, destination).await? {
        let server = by_host.as_ref().unwrap_or(&gateway).server_for(&cluster);
        specs.push(ContextSpec { name: format!("{}{cluster}", args.prefix), cluster, server, labels });
    }
    let render = |document| if json { Ok(format!("{document:#}\n")) } else { yaml(&document) };
    let document = match &args.merge {
        Some(file) => {
            let file = file.as_ref().or(hub.files.first()).context("there is no home directory; use --merge=FILE")?;
            merge::into_file(
                file,
                build(&specs, &gateway, hub),
                &hub.config.user_name,
                &hub.files.load_without(file)?,
            )?;
            warnings.iter().for_each(|warning| eprintln!("{warning}"));
            let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
            return Ok(terminal::print(&match json {
                true => render(serde_json::json!({"file": file, "contexts": names}))?,
                false => format!("{} has the contexts {}.\n", file.display(), names.join(", ")),
            })?);
        }
        None if args.argocd => argocd::secrets(&specs, &gateway, &hub.config.user)?,
        None => serde_json::to_value(build(&specs, &gateway, hub))?,
    };
    warnings.iter().for_each(|warning| eprintln!("{warning}"));
    Ok(terminal::print_secret(&render(document)?)?)
}

/// The clusters and their labels. Names are not validated if the user may not list Spokes.
async fn select_clusters(
    args: &Args,
    hub: &Hub,
    destination: Option<Destination>,
) -> Result<BTreeMap<ClusterName, BTreeMap<String, String>>> {
    let unchecked = || Ok(args.clusters.iter().map(|cluster| (cluster.clone(), BTreeMap::new())).collect());
    let is_hub = destination == Some(Destination::ApiServer);
    if !args.clusters.is_empty() && (args.gateway.is_complete() || !is_hub) {
        return unchecked();
    }
    ensure!(
        is_hub,
        "name the clusters, as in `spokegate kubeconfig <cluster>...`. To list them, {}",
        NotTheHub::gateway(hub)
    );
    let spokes = match hub.spokes(args.selector.as_deref()).await {
        Err(error) if status_code(&error) == Some(403) && args.clusters.is_empty() => {
            bail!("you may not list Spokes, so name the clusters: spokegate kubeconfig <cluster>...")
        }
        Err(error) if status_code(&error) == Some(403) => return unchecked(),
        listed => listed?,
    };
    let mut known: BTreeMap<ClusterName, _> =
        spokes.iter().filter_map(|spoke| Some((spoke.name_any().parse().ok()?, spoke.labels().clone()))).collect();
    if let Some(unknown) = args.clusters.iter().find(|cluster| !known.contains_key(*cluster)) {
        bail!("the cluster {unknown} is not registered; `spokegate status` lists those that are");
    }
    known.retain(|cluster, _| args.clusters.is_empty() || args.clusters.contains(cluster));
    ensure!(!known.is_empty(), "no cluster matches; `spokegate status` lists them");
    Ok(known)
}

/// Cluster and user entry names include the gateway's address, so that those of two hubs never collide.
fn build(specs: &[ContextSpec], gateway: &Gateway, hub: &Hub) -> Kubeconfig {
    let at_gateway = |name: &str| format!("{name}@{}", gateway.server.authority());
    let user_name = without_suffix(&hub.config.user_name);
    let user = NamedAuthInfo {
        // The context may be one that this command wrote.
        name: at_gateway(user_name.strip_suffix(&at_gateway("")).unwrap_or(&hub.config.user_name)),
        auth_info: Some(hub.config.user.clone()),
        ..Default::default()
    };
    let mut config = Kubeconfig {
        api_version: Some("v1".into()),
        kind: Some("Config".into()),
        current_context: specs.first().map(|spec| spec.name.clone()),
        ..Default::default()
    };
    for spec in specs {
        let cluster = gateway.cluster_entry(&spec.server);
        let name = at_gateway(spec.cluster.as_str());
        let context = Context { cluster: name.clone(), user: Some(user.name.clone()), ..Default::default() };
        config.clusters.push(NamedCluster { name, cluster: Some(cluster), ..Default::default() });
        config.contexts.push(NamedContext { name: spec.name.clone(), context: Some(context), ..Default::default() });
    }
    Kubeconfig { auth_infos: vec![user], ..config }
}
