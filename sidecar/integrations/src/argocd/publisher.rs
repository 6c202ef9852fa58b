//! Decides which cluster Secrets to create, update and delete. A Spoke's status plays no part in that.

use std::{
    collections::{BTreeMap, HashMap},
    sync::LazyLock,
};

use anyhow::Context as _;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::ApiResource,
    core::{Selector, SelectorExt},
};
use serde_json::json;
use spokegate_api::spoke::Spoke;
use spokegate_k8s::{ObjectMap, Reflector, WatchSpec};
use spokegate_supervisor::{Readiness, changed, latest};

use super::secret::{self, Data, NAME_PREFIX, Stored};
use crate::{
    context::Context,
    publish::{self, Gateway, Plan, Problem, Publisher, Write, listed},
    publish_settings::ArgoCd,
};

static SECRETS: LazyLock<ApiResource> = LazyLock::new(|| ApiResource::erase::<Secret>(&()));

#[derive(Clone)]
struct ClusterSecrets {
    settings: ArgoCd,
    selector: Selector,
    secrets: Reflector<Stored>,
}

pub fn start(ctx: &Context, settings: &ArgoCd) -> anyhow::Result<Vec<Readiness>> {
    let selector = settings.selector.clone().try_into().context("argocd.selector is no label selector")?;
    let api = Api::namespaced(ctx.pod.client.clone(), &settings.namespace);
    let secrets = WatchSpec::all(api).optional().reflect_with(|secret| Some(Stored::read(secret)));
    let readiness = ctx.listed("secrets", &secrets);
    let publisher = ClusterSecrets { settings: settings.clone(), selector, secrets };
    Ok(vec![readiness, publish::start(ctx, publisher, &settings.gateway_url)])
}

impl Publisher for ClusterSecrets {
    const NAME: &str = "spokegate-argocd";
    const CONDITION: &str = "ArgoCDSecretPublished";

    fn plan(&mut self, spokes: &BTreeMap<&str, &Spoke>, gateway: Result<&Gateway, &Problem>) -> Plan {
        let (state, mut plan, mut chosen) = (latest(&mut self.secrets), Plan::default(), spokes.clone());
        chosen.retain(|_, spoke| self.selector.matches(spoke.labels()));
        for stored in state.synced().iter().flat_map(|secrets| secrets.values()) {
            if let Stored::Own { spoke, metadata, .. } = &**stored
                && !chosen.contains_key(spoke.as_str())
                && metadata.deletion_timestamp.is_none()
            {
                plan.remove(Write::delete(&SECRETS, metadata));
            }
        }
        let pass = listed("secrets", &state)
            .and_then(|secrets| Ok(Pass::new(&self.settings, gateway.map_err(Problem::clone)?, secrets)));
        for (name, spoke) in chosen {
            plan.publish(name, pass.as_ref().map_err(Problem::clone).and_then(|pass| pass.needed(name, spoke)));
        }
        plan
    }

    async fn changed(&mut self) {
        changed(&mut self.secrets).await;
    }
}

struct Pass<'a> {
    settings: &'a ArgoCd,
    gateway: &'a Gateway,
    config: String,
    secrets: &'a ObjectMap<Stored>,
    /// Others' cluster Secrets, by their cluster's name and by its URL. Argo CD fails the Applications of a name that
    /// two clusters have, and picks either of two with one URL.
    taken: HashMap<&'a str, &'a str>,
}

impl<'a> Pass<'a> {
    fn new(settings: &'a ArgoCd, gateway: &'a Gateway, secrets: &'a ObjectMap<Stored>) -> Self {
        let mut taken = HashMap::new();
        for (secret, stored) in secrets {
            if let Stored::OtherCluster { name, server } = &**stored {
                taken.extend([(name.as_str(), secret.as_str()), (server.as_str(), secret.as_str())]);
            }
        }
        Self { settings, gateway, config: secret::config(settings, gateway), secrets, taken }
    }

    fn needed(&self, cluster: &str, spoke: &Spoke) -> Result<Option<Write>, Problem> {
        let (namespace, name) = (&self.settings.namespace, format!("{NAME_PREFIX}{cluster}"));
        let conflict = |secret: &str| Problem::Conflict(format!("the Secret {namespace}/{secret}"));
        let desired = secret::metadata(self.settings, spoke);
        let data = Data { name: cluster.into(), server: self.gateway.server(cluster), config: self.config.clone() };
        match self.secrets.get(&name).map(|stored| &**stored) {
            Some(Stored::Own { metadata, data: stored, .. }) => {
                let patch = desired.patch(metadata).or_else(|| (*stored != data).then(|| json!({})));
                let body = |patch| json!({"metadata": patch, "data": data.encoded()});
                Ok(patch.map(|patch| Write::merge(&SECRETS, metadata, body(patch))))
            }
            Some(_) => Err(conflict(&name)),
            None => match self.taken.get(cluster).or(self.taken.get(data.server.as_str())) {
                Some(other) => Err(conflict(other)),
                None => {
                    let body = json!({"metadata": desired.for_create(), "data": data.encoded()});
                    Ok(Some(Write::create(&SECRETS, namespace, &name, body)))
                }
            },
        }
    }
}
