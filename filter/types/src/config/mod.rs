//! The filter's configuration: the sidecar writes it, and the `.wasm` reads it.

mod built_in;
mod filter;
mod issuer;
mod mapping;
mod pass_through;
mod service;
mod spoke;

pub use built_in::{OCM_GROUPS, is_built_in};
pub use filter::{AgentConfig, FilterConfig, FleetApiConfig, HubConfig, Limits};
pub use issuer::*;
pub use mapping::*;
pub use pass_through::PassThrough;
pub use service::{
    Access, ExposedService, Port, Resolution, ResolvedService, SERVICE_CLUSTER_PREFIX, Scheme, ServicePort,
    grpc_cluster,
};
pub use spoke::{Capability, Outage, PassThroughRoute, SpokeRoute};
