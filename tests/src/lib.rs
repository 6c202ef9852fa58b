//! A real fleet on loopback, for the demo, the tests and the benchmark.
//!
//! etcd, kube-apiserver, Envoy, Helm and kubectl are the real programs. The harness stands in only
//! for kubelet, kube-controller-manager and a cloud's load balancer. Start at [`Fleet::builder`].

mod api_server;
mod authority;
mod background;
mod balancer;
mod changelog;
mod chart;
mod client;
mod fleet;
mod forward_proxy;
mod inspect;
pub mod kubelet;
mod markdown;
pub mod ocm;
mod oidc_provider;
mod pod;
mod process;
mod reaper;
mod recorder;
mod relay;
mod release;
mod sandbox;
mod slow_link;
mod token_issuer;
mod tool;
pub mod tools;
pub mod usage;
mod version;
mod vm_guard;
mod wait;
mod xds;

pub use api_server::{ApiOptions, ApiServer, Etcd, kubeconfig};
pub use authority::{Authority, Credential};
pub use background::Task;
pub use balancer::Balancer;
pub use changelog::{Break, UpgradeStep};
pub use chart::{Chart, Manifests};
pub use client::{
    Body, Burst, ByteStream, Call, Client, Connection, HttpResponse, PersistentConnection, Streaming, Upgraded, echoes,
    full, streamed, with_trailers,
};
pub use fleet::{Builder, Cluster, Fleet, Integrations, SPOKES, SharedFleet, folder_store_values};
pub use forward_proxy::ForwardProxy;
pub use markdown::{Markdown, ShownCommand};
pub use nix::sys::signal::Signal;
pub use oidc_provider::{OidcProvider, sign_in_at};
pub use pod::{Addresses, Pod, envoy};
pub use process::Process;
pub use reaper::command;
pub use recorder::{RecordedRequest, Recorder};
pub use relay::{Link, Relay};
pub use release::Release;
pub use sandbox::Sandbox;
pub use slow_link::{LinkPort, LinkShape, SlowLink};
pub use token_issuer::TokenIssuer;
pub use tool::{Output, Running, Tool};
pub use version::{LAST_RELEASE, Version, unpack_last_release};
pub use wait::{WAIT_TIMEOUT, eventually, eventually_within, with_timeout};
