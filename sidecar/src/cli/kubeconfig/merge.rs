//! Adds contexts to a kubeconfig that somebody depends on: all of them, or none and no harm.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use kube::config::{Kubeconfig, NamedContext};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempPath};

use crate::cli::hub::without_source_text;

/// `hub_user` is what the user of `ours` is called in the kubeconfig that it came from.
pub(super) fn into_file(file: &Path, ours: Kubeconfig, hub_user: &str) -> Result<()> {
    write_merged(file, ours, hub_user).with_context(|| format!("{} is unchanged", file.display()))
}

/// A file hides the contexts and the current context of those after it in `KUBECONFIG`. `all` is what
/// they make together.
pub(super) fn defer_to(all: &Kubeconfig, ours: &mut Kubeconfig) -> Result<()> {
    ours.current_context.take_if(|_| all.current_context.is_some());
    refuse_clash(all, ours)
}

/// A context that leads where ours does is from an earlier merge.
fn refuse_clash(theirs: &Kubeconfig, ours: &Kubeconfig) -> Result<()> {
    let cluster = |named: &NamedContext| named.context.as_ref().map(|context| context.cluster.clone());
    for named in &ours.contexts {
        if theirs.contexts.iter().any(|existing| existing.name == named.name && cluster(existing) != cluster(named)) {
            bail!("your context {:?} leads elsewhere; rename that, or pass --prefix", named.name);
        }
    }
    Ok(())
}

fn write_merged(file: &Path, mut ours: Kubeconfig, hub_user: &str) -> Result<()> {
    let file = std::path::absolute(file)?;
    fs::create_dir_all(file.parent().context("it is no file")?)?;
    let _lock = lock(&file)?;
    let (text, resolved) = match fs::read_to_string(&file) {
        Ok(text) => (text, Kubeconfig::read_from(&file).map_err(without_source_text)?),
        Err(error) if error.kind() == ErrorKind::NotFound => Default::default(),
        Err(error) => return Err(error.into()),
    };
    // Unlike `resolved`, this keeps relative paths as they are.
    let theirs = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}')).map_err(without_source_text)?;
    if !text.trim().is_empty() && theirs.kind.as_ref().map_or(!theirs.other.is_empty(), |kind| kind != "Config") {
        bail!("it is not a kubeconfig");
    }
    share_user(&mut ours, &resolved, hub_user);
    let before = json!(theirs);
    let after = json!(merge(theirs, ours)?);
    if after == before { Ok(()) } else { replace(&file, &text, &after) }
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
            Some(existing) => existing.user = named.context.and_then(|context| context.user),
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

/// By rename, so that a full disk leaves the old file. A new file is for its owner alone.
fn replace(file: &Path, old_text: &str, config: &Value) -> Result<()> {
    // A link to a file that is kept elsewhere stays a link.
    let real = file.canonicalize().unwrap_or_else(|_| file.into());
    let write = |path: &Path, text: &str| {
        let mut staged = NamedTempFile::new_in(real.parent().context("it is no file")?)?;
        staged.write_all(text.as_bytes())?;
        if let Ok(metadata) = real.metadata() {
            staged.as_file().set_permissions(metadata.permissions())?;
        }
        staged.as_file().sync_all()?;
        anyhow::Ok(staged.persist(path)?)
    };
    if old_text.lines().any(|line| line.trim_start_matches('\u{feff}').starts_with('#') || line.contains(" #")) {
        let suffixes = [".bak".into()].into_iter().chain((1..).map(|number| format!(".bak.{number}")));
        let mut backups = suffixes.map(|suffix| with_suffix(&real, &suffix));
        let backup = backups.find(|path| path.symlink_metadata().is_err()).context("no name is free for a backup")?;
        write(&backup, old_text)?;
        eprintln!("Comments cannot be kept, as with kubectl. The old file is now {}.", backup.display());
    }
    write(&real, &super::yaml(config)?)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    const THEIRS: &str = "\u{feff}# mine\r\nkind: Config\r\ncurrent-context: hub\r\nfuture: [1]\r\n\
        clusters: [{name: '007', cluster: {server: 'https://hub', certificate-authority: ca.crt}}]\r\n\
        users: [{name: me, user: {token: 'no'}}]\r\n\
        contexts: [{name: hub, context: {cluster: '007', user: me}}]";

    fn ours(context: &str, token: &str) -> Kubeconfig {
        let config = json!({
            "clusters": [{"name": "one@gate", "cluster": {"server": "https://gate/one"}}],
            "users": [{"name": "me@gate", "user": {"token": token}}],
            "contexts": [{"name": context, "context": {"cluster": "one@gate", "user": "me@gate"}}],
            "current-context": context,
        });
        serde_json::from_value(config).unwrap()
    }

    fn read(file: &Path) -> Value {
        serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap()
    }

    #[test]
    fn merging_keeps_all_that_the_file_held_and_the_link_to_it() {
        let dir = tempfile::tempdir().unwrap();
        let (real, link) = (dir.path().join("real"), dir.path().join("link"));
        fs::write(&real, THEIRS).unwrap();
        fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&real, &link).unwrap();
        fs::write(dir.path().join("real.bak"), "my own").unwrap();
        let mut expected = read(&real);

        for _ in 0..2 {
            into_file(&link, ours("one", "no"), "me").unwrap();
        }
        expected["clusters"].as_array_mut().unwrap().push(json!(ours("one", "").clusters[0]));
        let context = json!({"name": "one", "context": {"cluster": "one@gate", "user": "me"}});
        expected["contexts"].as_array_mut().unwrap().push(context);
        assert_eq!(read(&real), expected);
        assert!(link.is_symlink() && real.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
        assert_eq!(fs::read_to_string(dir.path().join("real.bak")).unwrap(), "my own");
        assert_eq!(fs::read_to_string(dir.path().join("real.bak.1")).unwrap(), THEIRS);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 4);
    }

    #[test]
    fn a_new_file_is_private_and_a_second_merge_renews_its_credential() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("new/config");
        into_file(&file, ours("one", "old"), "me").unwrap();
        into_file(&file, ours("one", "new"), "me").unwrap();
        assert_eq!(read(&file), json!(ours("one", "new")));
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_file_that_would_be_harmed_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("config");
        for (text, cause) in [
            (THEIRS, "--prefix"),
            ("kind: Deployment\n", "not a kubeconfig"),
            ("replicas: 2\n", "not a kubeconfig"),
            ("users:\n- user: {token: s3cret\n", "line"),
        ] {
            fs::write(&file, text).unwrap();
            let error = format!("{:#}", into_file(&file, ours("hub", "t"), "me").unwrap_err());
            assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
        fs::write(dir.path().join("config.lock"), "").unwrap();
        assert!(format!("{:#}", into_file(&file, ours("one", "t"), "me").unwrap_err()).contains("config.lock"));
    }
}
