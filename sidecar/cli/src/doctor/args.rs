//! The arguments of `doctor`.

use spokegate_types::names::ClusterName;

use crate::{gateway::GatewayArgs, service_url::ServiceUrl};

#[derive(clap::Args)]
pub struct Args {
    /// The name of its Spoke
    #[arg(required_unless_present = "all")]
    pub(super) cluster: Option<ClusterName>,
    /// Check every cluster, and list the names bound to cluster-admin that a hub user or group could have
    #[arg(long, conflicts_with = "cluster")]
    pub(super) all: bool,
    /// Check that you may do this there [default: list]
    #[arg(long)]
    pub(super) verb: Option<String>,
    /// ...to this resource, as name[.group][/subresource] [default: pods]
    #[arg(long)]
    pub(super) resource: Option<String>,
    /// ...in this namespace of the managed cluster [default: all]
    #[arg(long = "in", value_name = "NAMESPACE")]
    pub(super) target_namespace: Option<String>,
    /// Send a GET to this Service, as namespace/[scheme:]name[:port][/path]
    #[arg(long)]
    pub(super) service: Option<ServiceUrl>,
    #[command(flatten)]
    pub(super) gateway: GatewayArgs,
}
