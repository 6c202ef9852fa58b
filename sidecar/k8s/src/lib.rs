//! The sidecars' use of the Kubernetes API: the client, reflectors, Events and the objects that a sidecar writes.

pub mod api_client;
pub mod ca_sources;
pub mod events;
pub mod managed_object;
pub mod pod_context;
pub mod reflector;
pub mod token;
