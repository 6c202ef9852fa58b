//! The sidecars' use of the Kubernetes API: the client, reflectors, writes of objects, status and Events, and leader
//! election.

pub mod api_client;
pub mod ca_sources;
pub mod events;
pub mod leader_election;
pub mod managed_object;
pub mod pod_context;
pub mod reflector;
pub mod status;
pub mod token;
