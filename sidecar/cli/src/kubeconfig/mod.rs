//! `spokegate kubeconfig`: a context for each cluster, with the credential of the hub's context.

mod argocd;
mod command;
mod entries;
mod entry_names;
mod expiry;
mod login_contexts;
mod merge;
mod prune;
mod selection;

pub(crate) use command::{Args, run};
pub(crate) use expiry::{certificate_expiry, is_service_account, token_expiry};
pub(crate) use login_contexts::LoginContexts;

#[cfg(all(test, unix))]
mod tests;
