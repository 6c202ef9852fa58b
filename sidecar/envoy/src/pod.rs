//! The flags common to both sidecars, and their handles to the pod's Envoy.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Context;
use spokegate_supervisor::listen::listen;
use tokio::net::TcpListener;

use crate::{admin::AdminClient, listener::half_close_module, state_dir::StateDir, xds::XdsWriter};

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

/// The sidecar's handles to the Envoy in its pod.
pub struct LocalEnvoy {
    pub state: StateDir,
    pub wasm: PathBuf,
    pub admin: AdminClient,
    pub xds: XdsWriter,
    pub health_listener: TcpListener,
}

impl LocalEnvoy {
    pub async fn open(args: Args) -> anyhow::Result<Self> {
        let wasm =
            args.wasm.canonicalize().with_context(|| format!("no filter at {}; see --wasm", args.wasm.display()))?;
        let module = half_close_module(&wasm);
        module.metadata().with_context(|| format!("no module at {}; it belongs beside --wasm", module.display()))?;
        let state = StateDir::create(&args.state_dir)?;
        let admin = AdminClient::new(state.admin_socket())?;
        let xds = XdsWriter::start(state.clone(), admin.clone());
        Ok(Self { state, wasm, admin, xds, health_listener: listen(args.health_address, 9090).await? })
    }
}
