//! Adds contexts to a kubeconfig that somebody depends on: all of them, or none and no harm.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use kube::config::{Kubeconfig, NamedContext};
use serde_json::json;
use tempfile::TempPath;

use super::entry_names::{self, credential, unnumbered};
use crate::{hub::without_source_text, private_file, terminal::printable};

/// `hub_user` is what the user of `ours` is called in the kubeconfig that it came from. If `file` is among
/// those of `KUBECONFIG`, `beside` is what the others make together, and else it is empty.
pub(super) fn into_file(file: &Path, ours: Kubeconfig, hub_user: &str, beside: &Kubeconfig) -> Result<()> {
    write_merged(file, ours, hub_user, beside).with_context(|| format!("{} is unchanged", file.display()))
}

/// A file hides the contexts and the current context of those after it in `KUBECONFIG`.
fn defer_to(beside: &Kubeconfig, ours: &mut Kubeconfig) -> Result<()> {
    ours.current_context.take_if(|_| beside.current_context.is_some());
    refuse_clash(beside, ours)
}

/// A context that leads where ours does is from an earlier merge.
fn refuse_clash(theirs: &Kubeconfig, ours: &Kubeconfig) -> Result<()> {
    let cluster = |named: &NamedContext| named.context.as_ref().map(|context| unnumbered(&context.cluster).to_owned());
    for named in &ours.contexts {
        if theirs.contexts.iter().any(|existing| existing.name == named.name && cluster(existing) != cluster(named)) {
            bail!("your context {:?} leads elsewhere; rename that, or pass --prefix", named.name);
        }
    }
    Ok(())
}

fn write_merged(file: &Path, mut ours: Kubeconfig, hub_user: &str, beside: &Kubeconfig) -> Result<()> {
    defer_to(beside, &mut ours)?;
    let file = std::path::absolute(file)?;
    fs::create_dir_all(file.parent().context("it is no file")?)?;
    let _lock = lock(&file)?;
    let (bytes, resolved) = match fs::read(&file) {
        Ok(bytes) => (bytes, Kubeconfig::read_from(&file).map_err(without_source_text)?),
        Err(error) if error.kind() == ErrorKind::NotFound => Default::default(),
        Err(error) => return Err(error.into()),
    };
    // This honours a byte order mark, as kubectl does. `read_from` has refused what does not decode.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // Unlike `resolved`, this keeps relative paths as they are.
    let theirs = Kubeconfig::from_yaml(&text).map_err(without_source_text)?;
    if !text.trim().is_empty() && theirs.kind.as_ref().map_or(!theirs.other.is_empty(), |kind| kind != "Config") {
        bail!("it is not a kubeconfig, as it lacks `kind: Config`");
    }
    let renewed = renewed_contexts(&resolved, &ours);
    share_user(&mut ours, &resolved, hub_user);
    entry_names::choose(&mut ours, &resolved, beside);
    let before = json!(theirs);
    let after = json!(merge(theirs, ours)?);
    let was_shared = file.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0);
    if after != before {
        if text.lines().any(|line| line.starts_with('#') || line.contains(" #") || line.contains("\t#")) {
            back_up(&file, &bytes)?;
        }
        private_file::write(&file, super::yaml::yaml(&after)?.as_bytes())?;
    } else if was_shared {
        private_file::write(&file, &bytes)?;
    }
    if was_shared {
        eprintln!("Only you can read {} now, since it holds credentials.", file.display());
    }
    if !renewed.is_empty() {
        let (renewed, hub_user) = (printable(&renewed.join(", ")), printable(hub_user));
        eprintln!("These contexts had another credential, and now have that of the hub's user {hub_user}: {renewed}");
    }
    Ok(())
}

/// Those of our contexts that the file has already, with another credential.
fn renewed_contexts(theirs: &Kubeconfig, ours: &Kubeconfig) -> Vec<String> {
    let signs_in_with = |config: &Kubeconfig, name: &str| {
        let context = config.contexts.iter().find(|named| named.name == name)?.context.as_ref()?;
        credential(config, context.user.as_ref()?)
    };
    let names = ours.contexts.iter().map(|named| named.name.clone());
    names.filter(|name| signs_in_with(theirs, name).is_some_and(|old| Some(old) != signs_in_with(ours, name))).collect()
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

/// Where the file has the hub's user already, a second copy would go stale at the next sign-in.
fn share_user(ours: &mut Kubeconfig, theirs: &Kubeconfig, hub_user: &str) {
    let credential = json!(ours.auth_infos.first().map(|user| &user.auth_info));
    if theirs.auth_infos.iter().any(|user| user.name == hub_user && json!(user.auth_info) == credential) {
        ours.auth_infos.clear();
        ours.contexts.iter_mut().flat_map(|named| &mut named.context).for_each(|c| c.user = Some(hub_user.into()));
    }
}

fn merge(mut theirs: Kubeconfig, ours: Kubeconfig) -> Result<Kubeconfig> {
    refuse_clash(&theirs, &ours)?;
    for named in ours.contexts {
        match theirs.contexts.iter_mut().find(|existing| existing.name == named.name).and_then(|c| c.context.as_mut()) {
            // Its namespace may have been chosen since.
            Some(existing) => {
                let context = named.context.unwrap_or_default();
                (existing.cluster, existing.user) = (context.cluster, context.user);
            }
            None => theirs.contexts.push(named),
        }
    }
    ours.clusters.into_iter().for_each(|cluster| upsert(&mut theirs.clusters, cluster, |c| &c.name));
    ours.auth_infos.into_iter().for_each(|user| upsert(&mut theirs.auth_infos, user, |u| &u.name));
    Ok(Kubeconfig {
        api_version: theirs.api_version.or(ours.api_version),
        kind: theirs.kind.or(ours.kind),
        current_context: theirs.current_context.or(ours.current_context),
        ..theirs
    })
}

fn upsert<T>(list: &mut Vec<T>, item: T, name: fn(&T) -> &String) {
    match list.iter_mut().find(|existing| name(existing) == name(&item)) {
        Some(existing) => *existing = item,
        None => list.push(item),
    }
}

/// The copy goes beside the file that a link leads to.
fn back_up(file: &Path, contents: &[u8]) -> Result<()> {
    let real = file.canonicalize()?;
    let suffixes = [".bak".into()].into_iter().chain((1..).map(|number| format!(".bak.{number}")));
    let mut backups = suffixes.map(|suffix| with_suffix(&real, &suffix));
    let backup = backups.find(|path| path.symlink_metadata().is_err()).context("no name is free for a backup")?;
    private_file::write(&backup, contents)?;
    eprintln!("Comments cannot be kept, as with kubectl. The old file is now {}.", backup.display());
    Ok(())
}
