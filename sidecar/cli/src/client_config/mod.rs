//! Loads kubeconfigs by the rules of client-go's `clientcmd`. `kube`'s own loader takes other files than kubectl does,
//! and gives some another meaning.

mod context;
mod files;
mod schema;
mod server;
mod yaml;

pub(crate) use context::{ClientConfig, ContextError, EXEC_V1, EXEC_V1BETA1, read_data_or_file};
pub(crate) use files::{KubeconfigFiles, resolve_paths};
pub(crate) use schema::parse;
pub(crate) use server::Server;
pub(crate) use yaml::first_document;

#[cfg(test)]
mod tests;
