//! What the hub and agent sidecars share: flags, the state directory, health, and an orderly stop.

mod api_access;
pub mod drain;
mod health;
mod state_dir;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
pub use api_access::{Api, ApiAccess};
pub use health::{Health, Readiness};
pub use state_dir::StateDir;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::envoy::{admin::Admin, publisher::Publisher};

/// Envoy has stopped when the sidecar is told to, so only raw and forwarded streams are left. The
/// charts' termination grace leaves time for this after `envoy.drainGrace`.
pub const TUNNEL_GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The configuration file that the chart renders
    #[arg(long, value_name = "FILE")]
    pub config: PathBuf,
    /// A directory shared with Envoy, for its configuration and for Unix sockets
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// The filter, at the path where Envoy finds it, with half_close.so beside it
    #[arg(long, value_name = "FILE", default_value = "/usr/local/lib/spokegate/filter.wasm")]
    wasm: PathBuf,
    /// Where to serve /startupz, /healthz, /readyz and /metrics [default: port 9090]
    #[arg(long, value_name = "ADDRESS")]
    health_address: Option<SocketAddr>,
}

/// The sidecar's side of its pod.
pub struct Pod {
    pub state: StateDir,
    pub wasm: PathBuf,
    pub admin: Admin,
    pub publisher: Publisher,
    pub health_listener: TcpListener,
}

impl Pod {
    pub async fn open(args: Args) -> anyhow::Result<Self> {
        let wasm =
            args.wasm.canonicalize().with_context(|| format!("no filter at {}; see --wasm", args.wasm.display()))?;
        let module = half_close_module(&wasm);
        module.metadata().with_context(|| format!("no module at {}; it belongs beside --wasm", module.display()))?;
        let state = StateDir::create(&args.state_dir)?;
        let admin = Admin::new(state.admin_socket())?;
        let publisher = Publisher::new(state.clone(), admin.clone());
        Ok(Self { state, wasm, admin, publisher, health_listener: listen(args.health_address, 9090).await? })
    }
}

pub fn half_close_module(wasm: &std::path::Path) -> PathBuf {
    wasm.with_file_name("half_close.so")
}

/// The address given, or else `port` on all addresses of both families, where the pod has both.
pub fn address_or(given: Option<SocketAddr>, port: u16) -> SocketAddr {
    given.unwrap_or_else(|| {
        let has_ipv6 = std::net::TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
        SocketAddr::new(if has_ipv6 { IpAddr::from(Ipv6Addr::UNSPECIFIED) } else { Ipv4Addr::UNSPECIFIED.into() }, port)
    })
}

pub async fn listen(given: Option<SocketAddr>, port: u16) -> anyhow::Result<TcpListener> {
    let address = address_or(given, port);
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Runs `work` until the process is told to stop.
pub async fn until_stopped(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        result = work => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
