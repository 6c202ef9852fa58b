//! The directory that hub Envoy shares with the fleet API. It holds sockets, and neither a key nor a token.

use std::path::{Path, PathBuf};

pub struct FleetDir(PathBuf);

impl FleetDir {
    pub fn at(path: &Path) -> Self {
        Self(path.into())
    }

    /// The name of the state directory, with `-fleet`.
    pub fn beside(state_dir: &Path) -> Self {
        let mut path = state_dir.components().as_path().as_os_str().to_owned();
        path.push("-fleet");
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// From Envoy to the fleet API.
    pub fn api_socket(&self) -> PathBuf {
        self.0.join("api.sock")
    }

    /// From the fleet API to Envoy's inner listener.
    pub fn inner_socket(&self) -> PathBuf {
        self.0.join("inner.sock")
    }

    /// From Envoy to the recorder.
    pub fn recorder_socket(&self) -> PathBuf {
        self.0.join("recorder.sock")
    }

    /// From the recorder to Envoy's inner listener for upgrades.
    pub fn upgrades_socket(&self) -> PathBuf {
        self.0.join("upgrades.sock")
    }
}
