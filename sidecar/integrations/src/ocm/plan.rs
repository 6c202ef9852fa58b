//! Decides what one cluster's objects should be, as a pure function of the caches.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};
use spokegate_api::spoke::{JOINED, Spoke};
use spokegate_k8s::ObjectMap;
use spokegate_types::names::{ClusterName, NameError};

use super::{
    agent_chart::{HubValues, Release, ValuesError},
    config_references::{self, ReferenceError},
    deployment_config::{self, ConfigError},
    manifest_work::{self, Work},
    resources::{ADDON, ADDON_NAME, ADOPT_ANNOTATION, AddOn, Cluster, Config, digest},
    spoke::{self, OCM, SpokeWrite},
};
use crate::{object::Object, settings::Settings};

/// The objects of one cluster.
#[derive(Clone, Default)]
pub struct Objects {
    pub name: String,
    pub cluster: Option<Arc<Cluster>>,
    pub addon: Option<Arc<AddOn>>,
    pub work: Option<Arc<Work>>,
    pub spoke: Option<Arc<Spoke>>,
}

/// What is the same for all clusters.
pub struct Shared<'a> {
    pub settings: &'a Settings,
    pub hub: Option<&'a HubValues>,
    pub config_keys: &'a BTreeSet<String>,
    pub configs: Option<&'a ObjectMap<Config>>,
}

/// Why the ManifestWork is not written. One that exists stays as it is.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RenderError {
    #[error("hubAcceptsClient of the ManagedCluster is false")]
    NotAccepted,
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("hosted mode is not supported")]
    Hosted,
    #[error(
        "this cluster has had a Spoke that is not the add-on's; annotate its ManagedClusterAddOn {ADOPT_ANNOTATION}={OCM} \
         to hand it over"
    )]
    ForeignSpoke,
    #[error("waiting for the cluster to remove the earlier installation")]
    WorkTerminating,
    #[error("the hub has published no CA or no address for agents yet; see proxyServer in its values")]
    HubUnknown,
    #[error(transparent)]
    Reference(#[from] ReferenceError),
    #[error("cannot use the AddOnDeploymentConfig {0}: {1}")]
    Config(String, ConfigError),
    #[error("cannot use ocm.agentValues: {0}")]
    Values(#[from] ValuesError),
}

#[derive(Debug)]
pub enum WorkWrite {
    Create(Box<Object>),
    Replace(Box<Object>),
    Delete,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub spoke: Option<SpokeWrite>,
    pub work: Option<WorkWrite>,
    /// The agent's namespace, or why nothing is rendered. `None` leaves the ManagedClusterAddOn's status alone.
    pub rendered: Option<Result<String, RenderError>>,
}

impl Objects {
    pub fn own_spoke(&self) -> Option<&Spoke> {
        self.spoke.as_deref().filter(|it| spoke::is_ours(it) && it.metadata.deletion_timestamp.is_none())
    }

    pub fn is_relevant(&self) -> bool {
        self.addon.is_some() || self.work.is_some() || self.own_spoke().is_some()
    }

    /// The write that ends the cluster's access, if one is due.
    pub fn revocation(&self) -> Option<SpokeWrite> {
        spoke::revocation(self.own_spoke()?, self.cluster.as_deref(), self.addon.is_some())
    }

    pub fn plan(&self, shared: &Shared) -> Plan {
        let revocation = self.revocation();
        let (Some(cluster), Some(addon)) = (&self.cluster, &self.addon) else {
            let work = self.work.as_ref().filter(|work| !work.is_terminating()).map(|_| WorkWrite::Delete);
            return Plan { spoke: revocation, work, rendered: None };
        };
        if !cluster.is_accepted {
            let was_installed = (self.work.is_some() || self.own_spoke().is_some()) && !addon.awaits_adoption();
            return Plan {
                spoke: revocation,
                work: None,
                rendered: was_installed.then_some(Err(RenderError::NotAccepted)),
            };
        }
        if let Err(error) = self.admit(addon) {
            return Plan { rendered: Some(Err(error)), ..Plan::default() };
        }
        let key = self.work.as_ref().filter(|work| !work.is_terminating()).and_then(|work| work.key.as_ref());
        let spoke = match &self.spoke {
            Some(spoke) => spoke::update(spoke, cluster, key),
            None => key.map(|key| spoke::create(&self.name, cluster, key)),
        };
        match self.render(cluster, addon, shared) {
            Ok((namespace, work)) => Plan { spoke, work, rendered: Some(Ok(namespace)) },
            Err(error) => Plan { spoke, work: None, rendered: Some(Err(error)) },
        }
    }

    fn admit(&self, addon: &AddOn) -> Result<(), RenderError> {
        self.name.parse::<ClusterName>()?;
        let is_foreign = self.spoke.as_ref().is_some_and(|spoke| !spoke::is_ours(spoke)) && !addon.may_adopt();
        if is_foreign || addon.awaits_adoption() { Err(RenderError::ForeignSpoke) } else { Ok(()) }
    }

    fn render(
        &self,
        cluster: &Cluster,
        addon: &AddOn,
        shared: &Shared,
    ) -> Result<(String, Option<WorkWrite>), RenderError> {
        let (work, settings) = (self.work.as_deref(), shared.settings);
        if addon.is_hosted() {
            return Err(RenderError::Hosted);
        }
        if work.is_some_and(Work::is_terminating) {
            return Err(RenderError::WorkTerminating);
        }
        let chosen = config_references::choose(addon, shared.config_keys, shared.configs)?;
        let spec = chosen.as_ref().map_or(&Value::Null, |it| &it.config.spec);
        let invalid = |error| RenderError::Config(chosen.as_ref().map(|it| it.key.clone()).unwrap_or_default(), error);
        let hub = shared.hub.ok_or(RenderError::HubUnknown)?;
        // An agent that has joined learns of a new CA over its control channel. Any other must restart to read it.
        let has_joined = self.spoke.as_ref().is_some_and(|spoke| spoke.is_condition_true(JOINED));
        let latest_checksum = digest(&json!(hub.ca));
        let release = Release {
            cluster: &self.name,
            namespace: deployment_config::namespace(spec, settings).map_err(invalid)?,
            hub,
            agent: &settings.ocm.agent_values.for_set(cluster.set())?,
            pod: &deployment_config::pod_values(spec, &settings.ocm.image).map_err(invalid)?,
            ca_checksum: work.and_then(Work::ca_checksum).filter(|_| has_joined).unwrap_or(&latest_checksum),
        };
        let owner = ADDON.owner(ADDON_NAME, addon.metadata.uid.as_deref().unwrap_or_default());
        let update = manifest_work::update(&release, owner, chosen.as_ref().map(|it| it.spec_hashes()), work);
        let write = if work.is_some() { WorkWrite::Replace } else { WorkWrite::Create };
        Ok((release.namespace.into(), update.map(Box::new).map(write)))
    }
}
