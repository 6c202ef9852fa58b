//! Lists clusters: the Spokes for those who may list them, and for others those that the gateway names.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::ResourceExt;
use spokegate_types::names::ClusterName;

use crate::{client::status_code, destination::Destination, fleet_api::FleetApi, gateway::Gateway, hub::Hub};

pub(super) type LabelsByCluster = BTreeMap<ClusterName, BTreeMap<String, String>>;

pub(super) struct Listing {
    pub clusters: LabelsByCluster,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Spokes,
    /// Another user may have other clusters.
    Gateway,
}

pub(super) struct Lister<'a> {
    pub hub: &'a Hub,
    pub gateway: &'a Gateway,
    pub destination: Option<Destination>,
}

impl Lister<'_> {
    /// `None` if the context does not lead to the hub, or may not list them.
    pub async fn spokes(&self, selector: Option<&str>) -> Result<Option<LabelsByCluster>> {
        if self.destination != Some(Destination::ApiServer) {
            return Ok(None);
        }
        let spokes = match self.hub.spokes(selector).await {
            Err(error) if matches!(status_code(&error), Some(401 | 403 | 404)) => return Ok(None),
            listed => listed?,
        };
        Ok(Some(
            spokes.iter().filter_map(|spoke| Some((spoke.name_any().parse().ok()?, spoke.labels().clone()))).collect(),
        ))
    }

    pub async fn list(&self, selector: Option<&str>) -> Result<Listing> {
        if let Some(clusters) = self.spokes(selector).await? {
            return Ok(Listing { clusters, source: Source::Spokes });
        }
        let list = FleetApi::for_context(self.gateway, self.hub)?.clusters(selector).await?;
        let clusters =
            list.clusters.into_iter().map(|cluster| (cluster.name, cluster.labels.unwrap_or_default())).collect();
        Ok(Listing { clusters, source: Source::Gateway })
    }
}
