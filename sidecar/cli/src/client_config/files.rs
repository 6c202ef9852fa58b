//! Which kubeconfig files are read, and how they are merged: the first to have an entry of a name gives all of it.

use std::{
    env,
    ffi::OsStr,
    fs, io,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result};
use kube::config::Kubeconfig;

use super::schema::parse;

pub struct KubeconfigFiles {
    /// Also those that do not exist.
    listed: Vec<PathBuf>,
    /// A missing file is skipped, unless `--kubeconfig` names it.
    is_explicit: bool,
}

impl KubeconfigFiles {
    /// `flag` is `--kubeconfig`.
    pub fn find(flag: Option<&OsStr>) -> Self {
        if let Some(file) = flag.filter(|file| !file.is_empty()) {
            return Self { listed: vec![file.into()], is_explicit: true };
        }
        let listed = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
            None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        Self { listed, is_explicit: false }
    }

    /// The file that kubectl would write to.
    pub fn first(&self) -> Option<&PathBuf> {
        self.listed.iter().find(|file| file.exists()).or(self.listed.last())
    }

    pub fn load(&self) -> Result<Kubeconfig> {
        self.listed.iter().try_fold(Kubeconfig::default(), |merged, file| {
            let next = self.read(file).with_context(|| format!("cannot use the kubeconfig {}", file.display()))?;
            Ok(merged.merge(next)?)
        })
    }

    /// For a command that may create the file.
    pub fn load_existing(&self) -> Result<Kubeconfig> {
        Self { listed: self.listed.clone(), is_explicit: false }.load()
    }

    /// The other files, merged. Empty if `file` is not one of these.
    pub fn load_without(&self, file: &Path) -> Result<Kubeconfig> {
        let canonical = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let (same, others): (Vec<_>, Vec<_>) =
            self.listed.iter().cloned().partition(|it| canonical(it) == canonical(file));
        Self { listed: if same.is_empty() { Vec::new() } else { others }, is_explicit: false }.load()
    }

    fn read(&self, file: &Path) -> Result<Kubeconfig> {
        match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !self.is_explicit => Ok(Kubeconfig::default()),
            bytes => Ok(resolve_paths(parse(&bytes?)?, file)?),
        }
    }
}

/// Makes the paths in `config` absolute. They are relative to `file`, and not to the target of a link.
pub fn resolve_paths(mut config: Kubeconfig, file: &Path) -> io::Result<Kubeconfig> {
    let base = std::path::absolute(file)?.join("..");
    let clusters = config.clusters.iter_mut().flat_map(|named| &mut named.cluster);
    let users = config.auth_infos.iter_mut().flat_map(|named| &mut named.auth_info).flat_map(|user| {
        // A command with no slash is looked up in PATH.
        let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|it| it.contains('/'));
        [user.client_certificate.as_mut(), user.client_key.as_mut(), user.token_file.as_mut(), command]
    });
    for path in clusters.map(|cluster| cluster.certificate_authority.as_mut()).chain(users).flatten() {
        if Path::new(path).is_relative() {
            *path = clean(&base.join(&*path)).to_string_lossy().into();
        }
    }
    Ok(config)
}

/// Go's `path.Clean`, for an absolute path: it resolves `..` without looking at the file system.
pub(super) fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = cleaned.pop(),
            other => cleaned.push(other),
        }
    }
    cleaned
}
