//! The client protocols of apiserver-network-proxy, gRPC and HTTP CONNECT, from both ends.

mod client;
mod packet;
mod server;

pub(crate) use client::dial;
pub(crate) use server::serve;
pub use server::{IdentifierLookup, KonnectivityConfig, LockWatch};
