//! A sidecar, its Envoy and a hub's fleet API, started and stopped in kubelet's order.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{Chart, Client, Process, Sandbox, Tool, Version, tools};

/// Where a pod listens. An agent uses only `envoy` and `health`, and a hub all but `envoy`.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub users: SocketAddr,
    pub tunnels: SocketAddr,
    pub peers: SocketAddr,
    pub konnectivity: SocketAddr,
    pub envoy: SocketAddr,
    pub health: SocketAddr,
    pub fleet_health: SocketAddr,
}

impl Addresses {
    pub(crate) fn claim(sandbox: &Sandbox) -> Result<Self> {
        let free = || sandbox.free_address();
        Ok(Self {
            users: free()?,
            tunnels: free()?,
            peers: free()?,
            konnectivity: free()?,
            envoy: free()?,
            health: free()?,
            fleet_health: free()?,
        })
    }
}

pub(crate) struct PodSpec<'a> {
    pub name: String,
    pub chart: Chart,
    pub version: &'a Version,
    pub config: &'a Path,
    pub kubeconfig: &'a Path,
    pub addresses: Addresses,
    pub workers: usize,
}

pub struct Pod {
    pub name: String,
    pub envoy: Process,
    pub sidecar: Process,
    /// It runs only in a hub pod whose chart has rendered it.
    pub fleet_api: Process,
    pub state_dir: PathBuf,
    /// The sockets of the fleet API and of the inner listener.
    pub fleet_dir: PathBuf,
    /// It outlasts a restart of the pod, as a PersistentVolume does.
    pub spool_dir: PathBuf,
    pub addresses: Addresses,
    program: PathBuf,
    config: PathBuf,
    terminating: AtomicBool,
}

impl Pod {
    pub(crate) fn new(sandbox: &Sandbox, spec: PodSpec) -> Result<Self> {
        let PodSpec { name, addresses, .. } = spec;
        // Not named for the pod, whose name may be too long for the path of a socket.
        let state_dir = sandbox.path(&addresses.health.port().to_string());
        // Copies, since Envoy reads them again, and a build may replace them meanwhile.
        let copy = |from: &Path, to: &str| sandbox.file(&format!("{name}-lib/{to}"), fs::read(from)?);
        let wasm = copy(&spec.version.wasm, "filter.wasm")?;
        if let Some(module) = &spec.version.half_close_module {
            copy(module, "half_close.so")?;
        }
        let program = spec.version.sidecar.clone();
        let mut args = vec![
            spec.chart.role().into(),
            format!("--config={}", spec.config.display()),
            format!("--state-dir={}", state_dir.display()),
            format!("--wasm={}", wasm.display()),
            format!("--kubeconfig={}", spec.kubeconfig.display()),
            format!("--health-address={}", addresses.health),
        ];
        match spec.chart {
            Chart::Hub => args.extend([
                format!("--users-address={}", addresses.users),
                format!("--tunnels-address={}", addresses.tunnels),
                format!("--peers-address={}", addresses.peers),
                format!("--konnectivity-address={}", addresses.konnectivity),
            ]),
            Chart::Agent => args.push(format!("--envoy-address={}", addresses.envoy)),
        }
        let sidecar = sandbox.process(&format!("{name}-sidecar"), &program, args);
        sidecar.set_env("POD_NAME", &name);
        let envoy = envoy(sandbox, &format!("{name}-envoy"), &state_dir.join("envoy.json"), spec.workers)?;
        sandbox.envoy_logs.add(envoy.log_file());
        let (config, fleet_dir) = (spec.config.to_owned(), PathBuf::from(format!("{}-fleet", state_dir.display())));
        let args = [
            "fleet-api".into(),
            format!("--config={}", config.display()),
            format!("--socket-dir={}", fleet_dir.display()),
            format!("--health-address={}", addresses.fleet_health),
        ];
        let fleet_api = sandbox.process(&format!("{name}-fleet-api"), &program, args);
        let spool_dir = sandbox.path(&format!("{name}-spool"));
        // Not a flag, which an earlier release would refuse.
        [&sidecar, &fleet_api].iter().for_each(|it| it.set_env("SPOKEGATE_SPOOL_DIR", &spool_dir.to_string_lossy()));
        let terminating = AtomicBool::new(false);
        Ok(Self {
            name,
            envoy,
            sidecar,
            fleet_api,
            state_dir,
            fleet_dir,
            spool_dir,
            addresses,
            program,
            config,
            terminating,
        })
    }

    /// Starts it as a new pod, with an empty state directory. It need not be ready on return.
    pub async fn start(&self) -> Result<()> {
        ensure!(!self.envoy.is_running() && !self.sidecar.is_running(), "{} is running already", self.name);
        let _ = fs::remove_dir_all(&self.state_dir);
        fs::create_dir_all(&self.state_dir)?;
        self.terminating.store(false, Ordering::Relaxed);
        self.sidecar.start()?;
        self.sidecar.wait_for("has started", || self.probe("/startupz")).await?;
        self.fleet_api.kill();
        if self.has_fleet_api()? {
            self.start_fleet_api().await?;
        }
        self.envoy.start()
    }

    fn has_fleet_api(&self) -> Result<bool> {
        let settings: Value = serde_saphyr::from_str(&fs::read_to_string(&self.config)?)?;
        Ok(settings["fleet"]["enabled"] == true)
    }

    pub async fn start_fleet_api(&self) -> Result<()> {
        self.fleet_api.start()?;
        self.fleet_api.wait_for("has started", || self.fleet_probe("/healthz")).await.map(drop)
    }

    /// Envoy's preStop hook.
    pub async fn drain(&self) -> Result<()> {
        self.terminating.store(true, Ordering::Relaxed);
        Tool::new(&self.program).run(["drain", "--state-dir", &self.state_dir.to_string_lossy()]).await.map(drop)
    }

    /// As when the pod is deleted.
    pub async fn stop(&self) -> Result<()> {
        if self.envoy.is_running() {
            self.drain().await?;
            self.envoy.terminate().await?;
        }
        for process in [&self.fleet_api, &self.sidecar].into_iter().filter(|process| process.is_running()) {
            let status = process.terminate().await?;
            ensure!(status.success(), "{} ended with {status} on SIGTERM", process.name());
        }
        Ok(())
    }

    /// `kill -9` of all.
    pub fn kill(&self) {
        self.envoy.kill();
        self.fleet_api.kill();
        self.sidecar.kill();
    }

    /// Stops it if it is running, starts it, and waits until it is ready.
    pub async fn restart(&self) -> Result<()> {
        self.stop().await?;
        self.start().await?;
        self.wait_until_ready().await
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.terminating.load(Ordering::Relaxed)
    }

    /// The error gives the sidecar's reasons.
    pub async fn readiness(&self) -> Result<()> {
        self.probe("/readyz").await.map(drop)
    }

    pub async fn wait_until_ready(&self) -> Result<()> {
        tokio::select! {
            ready = self.sidecar.wait_for("is ready", || self.readiness()) => ready,
            ended = self.envoy.failure() => Err(ended),
        }
    }

    pub async fn metrics(&self) -> Result<String> {
        self.probe("/metrics").await
    }

    pub async fn fleet_metrics(&self) -> Result<String> {
        self.fleet_probe("/metrics").await
    }

    async fn fleet_probe(&self, path: &str) -> Result<String> {
        Ok(Client::plain(self.addresses.fleet_health).get(path).send().await?.success()?.text())
    }

    /// A page of Envoy's admin interface, such as `/stats`.
    pub async fn envoy_admin(&self, target: &str) -> Result<String> {
        Ok(Client::unix(self.state_dir.join("admin.sock")).get(target).send().await?.success()?.text())
    }

    async fn probe(&self, path: &str) -> Result<String> {
        Ok(Client::plain(self.addresses.health).get(path).send().await?.success()?.text())
    }
}

/// An Envoy with the flags that the charts give it, not started yet.
pub fn envoy(sandbox: &Sandbox, name: &str, bootstrap: &Path, workers: usize) -> Result<Process> {
    // Access logs are flushed every 10 s by default, which a test would have to wait for.
    let flags = "--disable-hot-restart --log-level warn --drain-strategy immediate --file-flush-interval-msec 200";
    let own = ["-c".into(), bootstrap.display().to_string(), "--concurrency".into(), workers.to_string()];
    Ok(sandbox.process(name, &tools::envoy()?, own.into_iter().chain(flags.split(' ').map(String::from))))
}
