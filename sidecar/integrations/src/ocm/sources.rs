//! The add-on's caches.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::Selector;
use spokegate_api::{Address, spoke::Spoke};
use spokegate_k8s::{Reflector, WatchSpec};
use spokegate_storage::fleet_ca;
use spokegate_supervisor::{Readiness, changed};

use super::{
    agent_chart::HubValues,
    config_references::shared_keys,
    deployment_config::certificates,
    manifest_work::{WORK_NAME, Work},
    plan::Objects,
    resources::{
        ADDON, ADDON_NAME, AddOn, CLUSTER_SET, Cluster, Config, DEPLOYMENT_CONFIG, MANAGED_CLUSTER, MANAGEMENT_ADDON,
        WORK, set_selector,
    },
};
use crate::context::Context;

#[derive(Clone)]
pub struct Sources {
    pub clusters: Reflector<Cluster>,
    pub sets: Reflector<Selector>,
    pub addons: Reflector<AddOn>,
    pub works: Reflector<Work>,
    pub spokes: Reflector<Spoke>,
    pub management: Reflector<AddOn>,
    pub configs: Reflector<Config>,
    pub fleet_ca: Reflector<ConfigMap>,
}

/// What the ManifestWorks of all clusters depend on.
#[derive(Default, PartialEq)]
pub struct FleetInputs {
    pub hub: Option<HubValues>,
    pub config_keys: BTreeSet<String>,
}

impl Sources {
    pub fn start(ctx: &Context) -> Self {
        let (client, labels) = (&ctx.pod.client, ctx.settings.ocm.labels.clone());
        Self {
            clusters: WatchSpec::all(MANAGED_CLUSTER.all(client))
                .optional()
                .reflect_with(move |it| Cluster::read(&it, &labels)),
            sets: WatchSpec::all(CLUSTER_SET.all(client)).optional().reflect_with(set_selector),
            addons: WatchSpec::named(ADDON.all(client), ADDON_NAME).optional().reflect_with(AddOn::read),
            // By name, since a cluster can remove a label.
            works: WatchSpec::named(WORK.all(client), WORK_NAME).optional().reflect_with(|it| Some(Work::read(it))),
            spokes: ctx.spokes.clone(),
            management: WatchSpec::named(MANAGEMENT_ADDON.all(client), ADDON_NAME).optional().reflect_with(AddOn::read),
            configs: WatchSpec::all(DEPLOYMENT_CONFIG.all(client)).optional().reflect_with(|it| Some(Config::read(it))),
            fleet_ca: ctx.hub_config_map(fleet_ca::NAME),
        }
    }

    pub fn readiness(&self, ctx: &Context) -> Vec<Readiness> {
        vec![
            ctx.listed(&MANAGED_CLUSTER.crd_name(), &self.clusters),
            ctx.listed(&CLUSTER_SET.crd_name(), &self.sets),
            ctx.listed(&ADDON.crd_name(), &self.addons),
            ctx.listed(&WORK.crd_name(), &self.works),
            ctx.listed(&MANAGEMENT_ADDON.crd_name(), &self.management),
            ctx.listed(&DEPLOYMENT_CONFIG.crd_name(), &self.configs),
        ]
    }

    /// Before this, an object that is not in a cache may still exist, and its absence would cause a deletion.
    pub async fn wait_until_listed(&mut self) {
        listed(&mut self.clusters).await;
        listed(&mut self.sets).await;
        listed(&mut self.addons).await;
        listed(&mut self.works).await;
        listed(&mut self.spokes).await;
    }

    pub fn objects(&self, name: &str) -> Objects {
        let in_sets = |cluster: Arc<Cluster>| match self.sets.borrow().synced() {
            Some(sets) => Arc::new(cluster.in_sets(sets)),
            None => cluster,
        };
        Objects {
            name: name.into(),
            cluster: get(&self.clusters, name).map(in_sets),
            addon: get(&self.addons, &format!("{name}/{ADDON_NAME}")),
            work: get(&self.works, &format!("{name}/{WORK_NAME}")),
            spoke: get(&self.spokes, name),
        }
    }

    pub fn fleet_inputs(&self) -> FleetInputs {
        FleetInputs {
            hub: get(&self.fleet_ca, fleet_ca::NAME).and_then(|published| hub_values(&published)),
            config_keys: get(&self.management, ADDON_NAME).map(|it| shared_keys(&it)).unwrap_or_default(),
        }
    }
}

pub fn get<V>(reflector: &Reflector<V>, key: &str) -> Option<Arc<V>> {
    reflector.borrow().synced()?.get(key).cloned()
}

async fn listed<V>(reflector: &mut Reflector<V>) {
    while reflector.borrow_and_update().synced().is_none() {
        changed(reflector).await;
    }
}

/// The gateway writes this ConfigMap, so only certificates and addresses may pass from it into a ManifestWork.
fn hub_values(published: &ConfigMap) -> Option<HubValues> {
    let data = published.data.as_ref()?;
    let addresses = data.get("addresses")?.lines().map(|line| Some(line.parse::<Address>().ok()?.to_string()));
    let addresses = addresses.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())?;
    Some(HubValues { addresses, ca: certificates(data.get("ca.crt")?.as_bytes())? })
}
