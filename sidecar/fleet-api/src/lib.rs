//! The fleet API: one query on many clusters, as the caller.

mod audit_api;
mod audit_store;
mod cluster_list;
pub mod clusters;
mod fan_out;
mod gateway;
mod health;
mod inner_client;
mod label_selector;
mod metrics;
mod per_caller;
pub mod query;
pub mod recorder;
mod reply;
mod routes;
pub mod run;
mod server;
mod spokes;
