//! Merges into real files.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use kube::config::Kubeconfig;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::merge::into_file;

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

fn merge(file: &Path, ours: Kubeconfig) -> anyhow::Result<()> {
    into_file(file, ours, "me", &Kubeconfig::default())
}

fn mode(file: &Path) -> u32 {
    file.metadata().unwrap().permissions().mode() & 0o777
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
        merge(&link, ours("one", "no")).unwrap();
    }
    expected["clusters"].as_array_mut().unwrap().push(json!(ours("one", "").clusters[0]));
    let context = json!({"name": "one", "context": {"cluster": "one@gate", "user": "me"}});
    expected["contexts"].as_array_mut().unwrap().push(context);
    assert_eq!(read(&real), expected);
    assert!(link.is_symlink());
    assert_eq!([mode(&real), mode(&dir.path().join("real.bak.1"))], [0o600; 2]);
    assert_eq!(fs::read_to_string(dir.path().join("real.bak")).unwrap(), "my own");
    assert_eq!(fs::read_to_string(dir.path().join("real.bak.1")).unwrap(), THEIRS);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 4);
}

#[test]
fn a_file_that_powershell_wrote_is_merged_into() {
    let dir = tempfile::tempdir().unwrap();
    let [utf8, utf16] = ["utf8", "utf16"].map(|name| dir.path().join(name));
    let bytes: Vec<u8> = THEIRS.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(&utf8, THEIRS).unwrap();
    fs::write(&utf16, &bytes).unwrap();
    for file in [&utf8, &utf16] {
        merge(file, ours("one", "t")).unwrap();
    }
    assert_eq!(read(&utf16), read(&utf8));
    assert_eq!(fs::read(dir.path().join("utf16.bak")).unwrap(), bytes);
}

#[test]
fn a_new_file_is_private_and_a_second_merge_renews_its_credential() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("new/config");
    merge(&file, ours("one", "old")).unwrap();
    merge(&file, ours("one", "new")).unwrap();
    assert_eq!(read(&file), json!(ours("one", "new")));
    assert_eq!(mode(&file), 0o600);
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
        let error = format!("{:#}", merge(&file, ours("hub", "t")).unwrap_err());
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
    fs::write(dir.path().join("config.lock"), "").unwrap();
    assert!(format!("{:#}", merge(&file, ours("one", "t")).unwrap_err()).contains("config.lock"));
}

#[test]
fn a_merge_that_adds_nothing_still_makes_the_file_private() {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    merge(&file, ours("one", "t")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    merge(&file, ours("one", "t")).unwrap();
    assert_eq!(mode(&file), 0o600);
}

/// What each context signs in with: its user entry, and the settings of an exec plugin.
fn credentials(config: &Kubeconfig) -> BTreeMap<String, Value> {
    let credential = |context: &kube::config::Context| {
        let user = config.auth_infos.iter().find(|user| Some(&user.name) == context.user.as_ref()).unwrap();
        let cluster = config.clusters.iter().find(|cluster| cluster.name == context.cluster).unwrap();
        json!([user.auth_info, cluster.cluster.as_ref().unwrap().extensions])
    };
    config.contexts.iter().map(|named| (named.name.clone(), credential(named.context.as_ref().unwrap()))).collect()
}

/// Seeded runs of merges into either of two files of `KUBECONFIG`, by users who all have one name.
#[test]
fn a_merge_gives_its_contexts_its_credential_and_changes_no_other() {
    for seed in 0..32 {
        let dir = tempfile::tempdir().unwrap();
        let files = ["first", "second"].map(|name| dir.path().join(name));
        let all = || {
            let read = files.iter().flat_map(Kubeconfig::read_from);
            read.fold(Kubeconfig::default(), |all, file| all.merge(file).unwrap())
        };
        let mut expected = BTreeMap::new();
        for choices in Sha256::digest([seed]).chunks(4) {
            let [file, context, token, setting] = [0, 1, 2, 3].map(|index| usize::from(choices[index]));
            let mut ours = ours(&format!("c{}-{}", context % 3, file % 2), &format!("t{}", token % 3));
            let extensions = (setting % 3 > 0).then(|| json!([{"name": "exec", "extension": setting % 3}]));
            ours.clusters[0].cluster.as_mut().unwrap().extensions = serde_json::from_value(json!(extensions)).unwrap();
            expected.extend(credentials(&ours));
            let beside = Kubeconfig::read_from(&files[1 - file % 2]).unwrap_or_default();
            into_file(&files[file % 2], ours, "me", &beside).unwrap();
            assert_eq!(credentials(&all()), expected, "seed {seed}");
        }
    }
}
