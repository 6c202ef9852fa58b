//! The sidecars' use of the Kubernetes API: the client, reflectors, writes of objects, status and Events, and leader
//! election.

mod api_client;
pub mod ca_sources;
mod events;
pub mod leader_election;
mod managed_object;
mod pod_context;
mod reflector;
pub mod status;
mod token;

pub use api_client::{ApiClient, ApiServerConfig};
pub use events::{Event, EventRecorder};
pub use managed_object::ManagedObject;
pub use pod_context::PodContext;
pub use reflector::{ObjectMap, Reflector, SyncState, WatchSpec};
pub use token::BearerToken;
