//! A real kube-apiserver with a CA, a ServiceAccount key and an audit log of its own.

mod bulk;
mod controllers;
mod etcd;
mod objects;
mod server;

pub use etcd::Etcd;
pub use server::{ApiOptions, ApiServer, kubeconfig};
