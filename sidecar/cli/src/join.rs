//! `spokegate join`: registers a cluster, and prints the values that let its agent join.

use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Map, Value, json};
use spokegate_api::spoke::{JOINED, REJOIN_ANNOTATION, Spoke, SpokeSpec};
use spokegate_storage::{
    fleet_ca,
    join_bundle::{self, BUNDLE_KEY, JoinBundle},
};
use spokegate_types::{config::Mapping, names::ClusterName};

use crate::{
    hub::Hub,
    label::{self, Label},
    terminal::{print_secret, progress},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name in the gateway's URLs
    cluster: ClusterName,
    /// Issue a new bundle, even for a cluster that has joined; its agent keeps working until the bundle is used
    #[arg(long)]
    again: bool,
    /// Put this label on the Spoke, beside those that it has; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_delimiter = ',')]
    labels: Vec<Label>,
    /// Bind this ClusterRole to your mapped username on the managed cluster
    #[arg(long, value_name = "CLUSTERROLE")]
    bind: Option<String>,
    /// Set the agent's identity.prefix, which is part of that name
    #[arg(long, value_name = "PREFIX")]
    identity_prefix: Option<String>,
    /// How long to wait for the hub to write the bundle
    #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> anyhow::Result<()> {
    let (cluster, spokes) = (args.cluster.as_str(), Api::<Spoke>::all(hub.client()?));
    let (namespace, secret_name) = (&hub.namespace, join_bundle::secret_name(&args.cluster));
    let labels = label::to_map(&args.labels)?;
    hub.require_namespace().await?;
    let mut values = identity_values(&args, hub).await?;

    let mut spoke = match hub.request(spokes.get_opt(cluster)).await.context("cannot read the Spoke")? {
        Some(spoke) => spoke,
        None => {
            let mut new = Spoke::new(cluster, SpokeSpec::default());
            new.labels_mut().extend(labels.clone());
            hub.request(spokes.create(&PostParams::default(), &new)).await.context("cannot create the Spoke")?
        }
    };
    if spoke.spec.agent_public_key.is_some() || spoke.spec.agent_issuer.is_some() {
        bail!(
            "the Spoke {cluster} names its agent's key or issuer, so it takes no join bundle; give the agent chart hub.addresses \
             and hub.ca from the ConfigMap {}",
            fleet_ca::NAME
        );
    }
    if spoke.is_condition_true(JOINED) && !args.again {
        let for_labels = if labels.is_empty() { "" } else { ", or change only its labels with `kubectl label spoke`" };
        bail!("{cluster} has joined already; add --again for a new join bundle{for_labels}");
    }
    let is_stale = match read_bundle(hub, &secret_name, &spoke).await? {
        Some(bundle) => SystemTime::now() >= bundle.certificate.renew_at(),
        None => spoke.status.is_some(),
    };
    let mut metadata = Map::new();
    if args.again || is_stale {
        let request = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        metadata.insert("annotations".into(), json!({REJOIN_ANNOTATION: request}));
    }
    if labels.iter().any(|(key, value)| spoke.labels().get(key) != Some(value)) {
        metadata.insert("labels".into(), json!(labels));
    }
    if !metadata.is_empty() {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        spoke = hub
            .request(spokes.patch(cluster, &PatchParams::default(), &patch))
            .await
            .context("cannot update the Spoke")?;
    }

    let waiting = wait_for_bundle(hub, &secret_name, &spoke);
    let waiting = progress("Waiting for the hub to write the join bundle", waiting);
    let Ok(bundle) = tokio::time::timeout(args.timeout, waiting).await else {
        let spoke = hub.request(spokes.get(cluster)).await.context("cannot read the Spoke")?;
        let reason = spoke.condition(JOINED).map(|condition| condition.message.clone());
        let reason =
            reason.unwrap_or_else(|| format!("see whether its pods are ready: kubectl -n {namespace} get pods"));
        bail!("the hub has not written a join bundle within {}; {reason}", humantime::format_duration(args.timeout));
    };
    let bundle = bundle?;
    let (text, expiry) = (bundle.encode(), humantime::format_rfc3339_seconds(bundle.certificate.not_after));
    eprintln!("The join bundle works once, until {expiry}.");
    Ok(print_secret(&if json {
        values.extend([("clusterName".into(), json!(cluster)), ("joinBundle".into(), json!(text))]);
        format!("{}\n", Value::from(values))
    } else {
        // Quoted, since YAML would read a cluster named 123 or no as something else. JSON is YAML.
        let rest: String = values.iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
        format!("# Good for one join, until {expiry}.\nclusterName: \"{cluster}\"\njoinBundle: {text}\n{rest}")
    })?)
}

/// The chart values for `--bind` and `--identity-prefix`.
async fn identity_values(args: &Args, hub: &Hub) -> anyhow::Result<Map<String, Value>> {
    let mut values = Map::new();
    if let Some(prefix) = &args.identity_prefix {
        values.insert("identity".into(), json!({"prefix": prefix}));
    }
    let Some(role) = &args.bind else { return Ok(values) };
    let user = hub.caller().await?.username.context("the hub's SelfSubjectReview has no username")?;
    let mapping = Mapping { prefix: args.identity_prefix.clone().unwrap_or_default(), ..Mapping::default() };
    let mapped =
        mapping.rename(user).map_err(|_| anyhow!("--identity-prefix makes a reserved name; choose another"))?;
    eprintln!("On {} you will be {mapped:?}, with the ClusterRole {role:?}.", args.cluster);
    values.insert("bindings".into(), json!([{"clusterRole": role, "users": [mapped]}]));
    Ok(values)
}

/// The bundle, if its Secret is owned by this Spoke's UID and matches its latest rejoin request.
async fn read_bundle(hub: &Hub, name: &str, spoke: &Spoke) -> anyhow::Result<Option<JoinBundle>> {
    let secret = hub.request_quietly(hub.namespaced::<Secret>()?.get_opt(name)).await;
    let secret = secret.with_context(|| format!("cannot read the Secret {name}"))?;
    let request = spoke.annotations().get(REJOIN_ANNOTATION);
    let secret = secret.filter(|secret| {
        secret.owner_references().iter().any(|owner| Some(&owner.uid) == spoke.metadata.uid.as_ref())
            && (request.is_none() || secret.annotations().get(REJOIN_ANNOTATION) == request)
    });
    let text = secret.and_then(|secret| secret.data?.remove(BUNDLE_KEY));
    Ok(text.and_then(|text| JoinBundle::decode(text.0).ok()))
}

async fn wait_for_bundle(hub: &Hub, name: &str, spoke: &Spoke) -> anyhow::Result<JoinBundle> {
    loop {
        if let Some(bundle) = read_bundle(hub, name, spoke).await? {
            return Ok(bundle);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
