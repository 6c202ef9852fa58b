//! One etcd for all API servers of a fleet; each has its own key prefix.

use std::net::SocketAddr;

use anyhow::Result;

use crate::{Process, Sandbox, tools};

pub struct Etcd {
    pub process: Process,
    pub address: SocketAddr,
    pub(super) url: String,
}

impl Etcd {
    /// Does not wait: an API server retries until etcd is up.
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let address = sandbox.free_address()?;
        let url = format!("http://{address}");
        let peer_url = format!("http://{}", sandbox.free_address()?);
        let args = [
            format!("--data-dir={}", sandbox.path("etcd").display()),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
            "--logger=zap".into(),
            "--log-level=warn".into(),
        ];
        let process = sandbox.process("etcd", &tools::pinned("etcd")?, args);
        // etcd 3.4 refuses to run on arm64 without this, and ignores it on amd64.
        process.set_env("ETCD_UNSUPPORTED_ARCH", "arm64");
        process.start()?;
        Ok(Self { process, address, url })
    }
}
