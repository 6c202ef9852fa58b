//! The integrations pod. It starts in [`run`], and has a module for each project that it integrates with.
//!
//! It has a namespace and a ServiceAccount of its own, so that the gateway has none of its permissions.

mod argocd;
mod cluster_profile;
mod context;
mod health;
mod object;
mod ocm;
mod publish;
mod publish_settings;
pub mod run;
mod settings;
