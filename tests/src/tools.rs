//! Where the pinned tools and the built product are. The harness builds nothing itself.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is inside the workspace")
}

/// Where logs and the demo's files go.
pub fn run_dir() -> PathBuf {
    env::var_os("SPOKEGATE_RUN_DIR").map_or_else(|| root().join(".run"), PathBuf::from)
}

pub fn tools_dir() -> PathBuf {
    env::var_os("SPOKEGATE_TOOLS").map_or_else(|| root().join(".tools"), PathBuf::from)
}

/// A program of `environment.yml`.
pub fn pinned(name: &str) -> Result<PathBuf> {
    existing(tools_dir().join("env/bin").join(name), "run `make tools`")
}

/// Node.js, and the folder in which it finds `oidc-provider`.
pub fn node() -> Result<(PathBuf, PathBuf)> {
    let home = tools_dir().join("oidc");
    Ok((existing(home.join("bin/node"), "run `make build`")?, home))
}

/// A file of `tests/clients/environment.yml`, by its path within that environment.
pub fn client_file(path: &str) -> Result<PathBuf> {
    existing(tools_dir().join("clients").join(path), "run `make build`")
}

pub fn envoy() -> Result<PathBuf> {
    match env::var_os("ENVOY_BIN").filter(|path| !path.is_empty()) {
        Some(path) => existing(std::path::absolute(path)?, "correct or unset ENVOY_BIN"),
        None => existing(tools_dir().join("bin/envoy"), "run `make tools`, or set ENVOY_BIN"),
    }
}

/// The pinned one, unless `make test-kubernetes` names another.
pub fn kube_apiserver() -> Result<PathBuf> {
    match env::var_os("KUBE_APISERVER_BIN").filter(|path| !path.is_empty()) {
        Some(path) => existing(std::path::absolute(path)?, "correct or unset KUBE_APISERVER_BIN"),
        None => pinned("kube-apiserver"),
    }
}

/// The CLI of the profile that this program was built with.
pub fn spokegate() -> Result<PathBuf> {
    existing(profile_dir()?.join("spokegate"), "run `make build`")
}

/// The daemon of that profile.
pub fn sidecar() -> Result<PathBuf> {
    existing(profile_dir()?.join("spokegate-sidecar"), "run `make build`")
}

pub fn wasm() -> Result<PathBuf> {
    let module = profile_dir()?.with_file_name("wasm32-unknown-unknown").join("wasm/spokegate_filter.wasm");
    existing(module, "run `make build`")
}

/// Envoy's dynamic module, which the sidecar expects beside the `.wasm` under this name.
pub fn half_close_module() -> Result<PathBuf> {
    existing(wasm()?.with_file_name("half_close.so"), "run `make build`")
}

pub(crate) fn profile_dir() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let dir = program.ancestors().skip(1).find(|dir| !dir.ends_with("deps"));
    dir.map(Path::to_path_buf).context("this program is not in a Cargo target directory")
}

fn existing(path: PathBuf, remedy: &str) -> Result<PathBuf> {
    ensure!(path.is_file(), "{} is missing: {remedy}", path.display());
    Ok(path)
}
