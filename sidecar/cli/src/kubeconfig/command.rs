//! Chooses the clusters, and builds their kubeconfig.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;
use kube::{
    ResourceExt,
    config::{Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext},
};
use spokegate_types::names::ClusterName;

use super::{
    argocd::{self, ContextSpec},
    expiry::{self, FileCredentials},
    merge::{self, yaml},
};
use crate::{
    gateway::{Gateway, GatewayArgs},
    hub::{Hub, status_code},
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
    let warnings = expiry::check(&hub.config.auth_info, files, Timestamp::now())?;
    let gateway = args.gateway.locate(hub, args.by_host).await?;
    let mut specs = Vec::new();
    for (cluster, labels) in select_clusters(&args, hub).await? {
        let server = if args.by_host { gateway.url_by_host(&cluster)? } else { gateway.url_by_path(&cluster) };
        specs.push(ContextSpec { name: format!("{}{cluster}", args.prefix), cluster, server, labels });
    }
    let render = |document| if json { Ok(format!("{document:#}\n")) } else { yaml(&document) };
    let document = match &args.merge {
        Some(file) => {
            let file =
                file.as_ref().or(hub.first_file.as_ref()).context("there is no home directory; use --merge=FILE")?;
            merge::into_file(file, build(&specs, &gateway, hub), &hub.user, &hub.other_kubeconfigs(file)?)?;
            warnings.iter().for_each(|warning| eprintln!("{warning}"));
            let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
            return Ok(terminal::print(&match json {
                true => render(serde_json::json!({"file": file, "contexts": names}))?,
                false => format!("{} has the contexts {}.\n", file.display(), names.join(", ")),
            })?);
        }
        None if args.argocd => argocd::secrets(&specs, &gateway, &hub.config.auth_info)?,
        None => serde_json::to_value(build(&specs, &gateway, hub))?,
    };
    warnings.iter().for_each(|warning| eprintln!("{warning}"));
    Ok(terminal::print_secret(&render(document)?)?)
}

/// The clusters and their labels. Names are not validated if the user may not list Spokes.
async fn select_clusters(args: &Args, hub: &Hub) -> Result<BTreeMap<ClusterName, BTreeMap<String, String>>> {
    let unchecked = || Ok(args.clusters.iter().map(|cluster| (cluster.clone(), BTreeMap::new())).collect());
    if args.gateway.is_complete() && !args.clusters.is_empty() {
        return unchecked();
    }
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
    let at_gateway = |name: &str| format!("{name}@{}", gateway.authority());
    let user = NamedAuthInfo {
        name: at_gateway(&hub.user),
        auth_info: Some(hub.config.auth_info.clone()),
        ..Default::default()
    };
    let mut config = Kubeconfig {
        api_version: Some("v1".into()),
        kind: Some("Config".into()),
        current_context: specs.first().map(|spec| spec.name.clone()),
        ..Default::default()
    };
    for spec in specs {
        let cluster = Cluster {
            server: Some(spec.server.clone()),
            certificate_authority_data: gateway.roots_pem().map(|pem| BASE64_STANDARD.encode(pem)),
            proxy_url: hub.cluster.proxy_url.clone(),
            // An exec plugin may take its settings from here.
            extensions: hub.cluster.extensions.clone().filter(|_| hub.config.auth_info.exec.is_some()),
            ..Default::default()
        };
        let name = at_gateway(spec.cluster.as_str());
        let context = Context { cluster: name.clone(), user: Some(user.name.clone()), ..Default::default() };
        config.clusters.push(NamedCluster { name, cluster: Some(cluster), ..Default::default() });
        config.contexts.push(NamedContext { name: spec.name.clone(), context: Some(context), ..Default::default() });
    }
    Kubeconfig { auth_infos: vec![user], ..config }
}
