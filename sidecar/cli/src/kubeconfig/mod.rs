//! `spokegate kubeconfig`: a context for each cluster, with the credential of the hub's context.

mod argocd;
mod command;
mod entry_names;
mod expiry;
mod merge;

pub(crate) use command::{Args, run};
pub(crate) use expiry::{certificate_expiry, is_service_account, token_expiry};

#[cfg(test)]
mod tests;
