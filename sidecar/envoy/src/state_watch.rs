//! Recovers from the loss of anything in the state directory.
//!
//! Files are written again. A socket, and Envoy's watch on `xds/`, come back only with a restart of their owner.

use std::{
    fs::{self, File, Metadata},
    os::{
        fd::AsRawFd,
        unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use nix::libc::O_PATH;
use spokegate_supervisor::{fail_liveness, sleep};

use crate::{admin::AdminClient, state_dir::StateDir, xds::XdsWriter};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Call this once the sidecar listens on all its sockets.
pub fn watch(state: StateDir, xds: XdsWriter) -> impl Future<Output = ()> {
    let own_sockets: Vec<PathBuf> = sockets(state.root()).filter(|path| *path != state.admin_socket()).collect();
    async move {
        let mut envoy: Option<EnvoyHandle> = None;
        loop {
            let lost = envoy.as_ref().and_then(|envoy| envoy.lost_path(&state));
            xds.repair();
            if let (Some(path), Some(envoy)) = (lost, &mut envoy) {
                tracing::warn!("{} was removed; stopping Envoy, so that it is restarted", path.display());
                envoy.quit().await;
            }
            let is_new = |envoy: &EnvoyHandle| !is_at(&envoy.admin, &state.admin_socket());
            if envoy.as_ref().is_none_or(is_new) {
                envoy = EnvoyHandle::open(&state).or(envoy);
            }
            if let Some(path) = own_sockets.iter().find(|path| !path.exists()) {
                fail_liveness(format!("the socket {} was removed", path.display()));
            }
            sleep(CHECK_INTERVAL).await;
        }
    }
}

/// What one Envoy process depends on. The descriptors stay valid when their paths are removed.
struct EnvoyHandle {
    admin: File,
    xds_dir: File,
    has_quit: bool,
}

impl EnvoyHandle {
    fn open(state: &StateDir) -> Option<Self> {
        let open = |path| File::options().read(true).custom_flags(O_PATH).open(path).ok();
        let (admin, xds_dir) = (open(state.admin_socket())?, open(state.xds_dir())?);
        Some(Self { admin, xds_dir, has_quit: false })
    }

    fn lost_path(&self, state: &StateDir) -> Option<PathBuf> {
        let lost = [
            Some(state.xds_dir()).filter(|path| !is_at(&self.xds_dir, path)),
            Some(state.admin_socket()).filter(|path| !path.exists()),
        ];
        lost.into_iter().flatten().next().filter(|_| !self.has_quit)
    }

    /// It reaches only the process that made this socket, never a later one.
    async fn quit(&mut self) {
        let socket = format!("/proc/self/fd/{}", self.admin.as_raw_fd());
        // Envoy may exit before it answers, so it has quit only once nothing listens.
        if let Ok(admin) = AdminClient::new(socket.clone().into()) {
            let _ = admin.quit().await;
        }
        self.has_quit = tokio::net::UnixStream::connect(socket).await.is_err();
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    let id = |metadata: Metadata| (metadata.dev(), metadata.ino());
    file.metadata().ok().map(id) == fs::metadata(path).ok().map(id)
}

fn sockets(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket())).map(|entry| entry.path())
}
