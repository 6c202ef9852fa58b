//! Merges contexts into an existing kubeconfig atomically.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use kube::config::{Kubeconfig, NamedContext};
use serde_json::json;
use tempfile::TempPath;

use super::{
    entry_names::{self, credential, without_suffix},
    prune::Prune,
};
use crate::{client_config, private_file, terminal::sanitize};

/// `hub_user` is the name of `generated`'s user in its source kubeconfig. `other_files` is the rest of `KUBECONFIG`,
/// merged, or empty if `file` is not in `KUBECONFIG`. Returns the contexts that `prune` has removed.
pub(super) fn into_file(
    file: &Path,
    generated: Kubeconfig,
    hub_user: &str,
    other_files: &Kubeconfig,
    prune: Option<&Prune>,
) -> Result<Vec<String>> {
    write_merged(file, generated, hub_user, other_files, prune)
        .with_context(|| format!("{} is unchanged", file.display()))
}

/// A context with the same name, and the same cluster or server, is from an earlier merge, and is no conflict.
pub(super) fn conflicts(existing: &Kubeconfig, generated: &Kubeconfig) -> Vec<String> {
    let cluster =
        |named: &NamedContext| named.context.as_ref().map(|context| without_suffix(&context.cluster).to_owned());
    let server = |config: &Kubeconfig, named: &NamedContext| {
        let name = &named.context.as_ref()?.cluster;
        config.clusters.iter().find(|entry| entry.name == *name)?.cluster.as_ref()?.server.clone()
    };
    let is_conflict = |named: &&NamedContext| {
        let leads_elsewhere =
            |other| cluster(other) != cluster(named) && server(existing, other) != server(generated, named);
        existing.contexts.iter().any(|other| other.name == named.name && leads_elsewhere(other))
    };
    generated.contexts.iter().filter(is_conflict).map(|named| named.name.clone()).collect()
}

fn check_conflicts(existing: &Kubeconfig, generated: &Kubeconfig) -> Result<()> {
    match conflicts(existing, generated).first() {
        Some(name) => bail!("your context {name:?} leads elsewhere; rename that, or pass --prefix"),
        None => Ok(()),
    }
}

fn write_merged(
    file: &Path,
    mut generated: Kubeconfig,
    hub_user: &str,
    other_files: &Kubeconfig,
    prune: Option<&Prune>,
) -> Result<Vec<String>> {
    // A file shadows the contexts and the current context of later files in `KUBECONFIG`.
    generated.current_context.take_if(|_| other_files.current_context.is_some());
    check_conflicts(other_files, &generated)?;
    let file = std::path::absolute(file)?;
    fs::create_dir_all(file.parent().context("it is not a file")?)?;
    let _lock = lock(&file)?;
    let bytes = match fs::read(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    // Unlike `resolved`, this keeps relative paths as they are.
    let existing = client_config::parse(&bytes)?;
    let resolved = client_config::resolve_paths(existing.clone(), &file)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if existing.kind.is_none() && !existing.other.is_empty() {
        bail!("it is not a kubeconfig, as it lacks `kind: Config`");
    }
    let changed = contexts_with_new_credential(&resolved, &generated);
    reuse_user(&mut generated, &resolved, hub_user);
    entry_names::choose(&mut generated, &resolved, other_files);
    let before = json!(existing);
    let mut merged = merge(existing, generated)?;
    let pruned = match prune {
        Some(prune) => prune.apply(client_config::resolve_paths(merged.clone(), &file)?, other_files, &mut merged),
        None => Vec::new(),
    };
    let (after, had_open_mode) = (json!(merged), private_file::is_open_to_others(&file));
    if after != before {
        let has_comment = text.lines().any(|line| line.starts_with('#') || line.contains(" #") || line.contains("\t#"));
        if has_comment || text.contains("\n---") {
            back_up(&file, &bytes)?;
        }
        private_file::write(&file, yaml(&after)?.as_bytes())?;
    } else if had_open_mode {
        private_file::write(&file, &bytes)?;
    }
    if had_open_mode {
        eprintln!("Only you can read {} now, since it holds credentials.", file.display());
    }
    if !changed.is_empty() {
        let (changed, hub_user) = (sanitize(&changed.join(", ")), sanitize(hub_user));
        eprintln!("These contexts had another credential, and now have that of the hub's user {hub_user}: {changed}");
    }
    Ok(pruned)
}

/// The generated contexts that the file already has with a different credential.
fn contexts_with_new_credential(existing: &Kubeconfig, generated: &Kubeconfig) -> Vec<String> {
    let credential_of = |config: &Kubeconfig, name: &str| {
        let context = config.contexts.iter().find(|named| named.name == name)?.context.as_ref()?;
        credential(config, context.user.as_ref()?)
    };
    let names = generated.contexts.iter().map(|named| named.name.clone());
    names
        .filter(|name| credential_of(existing, name).is_some_and(|old| Some(old) != credential_of(generated, name)))
        .collect()
}

/// The lock that kubectl takes before it writes.
fn lock(file: &Path) -> Result<TempPath> {
    let lock = with_suffix(file, ".lock");
    match fs::File::create_new(&lock) {
        Ok(_) => Ok(TempPath::try_from_path(lock)?),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("another program is writing it; if none is, remove {}", lock.display())
        }
        Err(error) => Err(error.into()),
    }
}

fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Reuses the hub's user entry if the file has it, since a copy would go stale at the next login.
fn reuse_user(generated: &mut Kubeconfig, existing: &Kubeconfig, hub_user: &str) {
    let credential = json!(generated.auth_infos.first().map(|user| &user.auth_info));
    if existing.auth_infos.iter().any(|user| user.name == hub_user && json!(user.auth_info) == credential) {
        generated.auth_infos.clear();
        generated.contexts.iter_mut().flat_map(|named| &mut named.context).for_each(|c| c.user = Some(hub_user.into()));
    }
}

fn merge(mut existing: Kubeconfig, generated: Kubeconfig) -> Result<Kubeconfig> {
    check_conflicts(&existing, &generated)?;
    for named in generated.contexts {
        match existing.contexts.iter_mut().find(|c| c.name == named.name).and_then(|c| c.context.as_mut()) {
            // Keeps a namespace that the user has set since.
            Some(current) => {
                let context = named.context.unwrap_or_default();
                (current.cluster, current.user) = (context.cluster, context.user);
            }
            None => existing.contexts.push(named),
        }
    }
    generated.clusters.into_iter().for_each(|cluster| upsert(&mut existing.clusters, cluster, |c| &c.name));
    generated.auth_infos.into_iter().for_each(|user| upsert(&mut existing.auth_infos, user, |u| &u.name));
    Ok(Kubeconfig {
        api_version: existing.api_version.or(generated.api_version),
        kind: existing.kind.or(generated.kind),
        current_context: existing.current_context.or(generated.current_context),
        ..existing
    })
}

fn upsert<T>(list: &mut Vec<T>, item: T, name: fn(&T) -> &String) {
    match list.iter_mut().find(|existing| name(existing) == name(&item)) {
        Some(existing) => *existing = item,
        None => list.push(item),
    }
}

/// The backup is written next to the symlink's target.
fn back_up(file: &Path, contents: &[u8]) -> Result<()> {
    let real = file.canonicalize()?;
    let suffixes = [".bak".into()].into_iter().chain((1..).map(|number| format!(".bak.{number}")));
    let mut backups = suffixes.map(|suffix| with_suffix(&real, &suffix));
    let backup = backups.find(|path| path.symlink_metadata().is_err()).context("no name is free for a backup")?;
    private_file::write(&backup, contents)?;
    eprintln!(
        "Comments and further YAML documents cannot be kept, as with kubectl. The old file is now {}.",
        backup.display()
    );
    Ok(())
}

/// With each value on the line of its key, as kubectl writes it and scripts expect it.
pub(super) fn yaml(document: &serde_json::Value) -> Result<String> {
    Ok(serde_saphyr::to_string_with_options(document, serde_saphyr::ser_options! { prefer_block_scalars: false })?)
}
