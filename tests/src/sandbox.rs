//! The files, logs and ports of one fleet.

use std::{
    ffi::OsString,
    fs,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    os::{linux::net::SocketAddrExt, unix::net as unix},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::{Process, reaper, tools, vm_guard::EnvoyLogs};

/// Below the ports that the kernel assigns to outgoing connections and to `bind(0)`.
const PORTS: Range<u16> = 12_000..30_000;

pub struct Sandbox {
    dir: TempDir,
    logs: PathBuf,
    port_locks: Mutex<Vec<unix::UnixListener>>,
    pub(crate) envoy_logs: Arc<EnvoyLogs>,
}

impl Sandbox {
    /// Logs go to `.run/logs/<name>`; without a name, to one made from this program's.
    pub fn new(name: Option<&str>) -> Result<Self> {
        // Children inherit the limit, and the usual 1,024 is less than one test's watches.
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;

        let logs = tools::run_dir().join("logs").join(name.map_or_else(numbered_name, |name| Ok(name.into()))?);
        let _ = fs::remove_dir_all(&logs);
        fs::create_dir_all(&logs)
            .with_context(|| format!("cannot make {}: set SPOKEGATE_RUN_DIR to a folder of yours", logs.display()))?;
        let dir = tempfile::Builder::new().prefix("f").rand_bytes(3).tempdir_in(reaper::scratch())?;
        Ok(Self { dir, logs, port_locks: Mutex::default(), envoy_logs: EnvoyLogs::new() })
    }

    pub fn logs(&self) -> &Path {
        &self.logs
    }

    /// A path in the scratch directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a scratch file atomically, by rename.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        let dir = path.parent().context("no file name")?;
        fs::create_dir_all(dir)?;
        let temp = tempfile::NamedTempFile::new_in(dir)?;
        fs::write(&temp, contents)?;
        temp.persist(&path)?;
        Ok(path)
    }

    /// Reserves an address, which stays reserved while its server is down.
    ///
    /// Concurrent fleets avoid collisions by holding an abstract Unix socket named for the port.
    /// That lock needs no file, works across users, and is released when its process exits.
    pub fn free_address(&self) -> Result<SocketAddr> {
        for _ in PORTS {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, rand::random_range(PORTS)));
            let lock = unix::SocketAddr::from_abstract_name(format!("spokegate-port-{}", address.port()))?;
            if let Ok(claim) = unix::UnixListener::bind_addr(&lock)
                && TcpListener::bind(address).is_ok()
            {
                self.port_locks.lock().unwrap().push(claim);
                return Ok(address);
            }
        }
        bail!("no free port in {PORTS:?} on 127.0.0.1")
    }

    /// A process that is not started yet, and that logs beside the others.
    pub fn process(&self, name: &str, program: &Path, args: impl IntoIterator<Item: Into<OsString>>) -> Process {
        Process::new(self.logs.join(name), program.into(), args.into_iter().map(Into::into).collect())
    }

    /// Starts a program, which is killed when the result is dropped.
    pub fn spawn(&self, name: &str, program: &Path, args: impl IntoIterator<Item: Into<OsString>>) -> Result<Process> {
        let process = self.process(name, program, args);
        process.start()?;
        Ok(process)
    }
}

fn numbered_name() -> Result<String> {
    static CREATED: AtomicUsize = AtomicUsize::new(0);
    let program = std::env::current_exe()?;
    let file = program.file_name().unwrap_or_default().to_string_lossy();
    let without_hash = file.rsplit_once('-').map_or(&*file, |(name, _)| name);
    Ok(format!("{without_hash}-{}", CREATED.fetch_add(1, Ordering::Relaxed) + 1))
}
