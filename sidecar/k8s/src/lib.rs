//! The sidecars' use of the Kubernetes API: the client, reflectors, writes of objects, status and Events, and leader
//! election.

mod api_client;
mod api_contact;
pub mod ca_sources;
mod connection_pool;
mod events;
pub mod leader_election;
mod leadership;
mod managed_object;
#[cfg(test)]
mod mock_api;
mod pod_context;
mod reflector;
mod resync;
pub mod status;
mod token;

pub use api_client::{ApiClient, ApiServerConfig};
pub use api_contact::ApiContact;
pub use events::{Event, EventRecorder};
pub use leadership::Leadership;
pub use managed_object::ManagedObject;
pub use pod_context::PodContext;
pub use reflector::{ObjectMap, Reflector, SyncState, WatchSpec, is_forbidden};
pub use token::BearerToken;
