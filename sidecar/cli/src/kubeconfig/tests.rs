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

const EXISTING: &str = "\u{feff}# mine\r\nkind: Config\r\ncurrent-context: hub\r\nfuture: [1]\r\n\
    clusters: [{name: '007', cluster: {server: 'https://hub', certificate-authority: ca.crt}}]\r\n\
    users: [{name: me, user: {token: 'no'}}]\r\n\
    contexts: [{name: hub, context: {cluster: '007', user: me}}]";

fn generated(context: &str, token: &str) -> Kubeconfig {
    let config = json!({
        "clusters": [{"name": "one@gate", "cluster": {"server": "https://gate/one"}}],
        "users": [{"name": "me@gate", "user": {"token": token}}],
        "contexts": [{"name": context, "context": {"cluster": "one@gate", "user": "me@gate"}}],
        "current-context": context,
    });
    serde_json::from_value(config).unwrap()
}

fn merge(file: &Path, generated: Kubeconfig) -> anyhow::Result<()> {
    into_file(file, generated, "me", &Kubeconfig::default(), None).map(drop)
}

fn mode(file: &Path) -> u32 {
    file.metadata().unwrap().permissions().mode() & 0o777
}

fn read(file: &Path) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap()
}

#[test]
fn merge_preserves_existing_entries_and_symlink() {
    let dir = tempfile::tempdir().unwrap();
    let (real, link) = (dir.path().join("real"), dir.path().join("link"));
    fs::write(&real, EXISTING).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, &link).unwrap();
    fs::write(dir.path().join("real.bak"), "my own").unwrap();
    let mut expected = read(&real);

    for _ in 0..2 {
        merge(&link, generated("one", "no")).unwrap();
    }
    expected["clusters"].as_array_mut().unwrap().push(json!(generated("one", "").clusters[0]));
    let context = json!({"name": "one", "context": {"cluster": "one@gate", "user": "me"}});
    expected["contexts"].as_array_mut().unwrap().push(context);
    assert_eq!(read(&real), expected);
    assert!(link.is_symlink());
    assert_eq!([mode(&real), mode(&dir.path().join("real.bak.1"))], [0o600; 2]);
    assert_eq!(fs::read_to_string(dir.path().join("real.bak")).unwrap(), "my own");
    assert_eq!(fs::read_to_string(dir.path().join("real.bak.1")).unwrap(), EXISTING);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 4);
}

#[test]
fn merge_reads_utf16_file() {
    let dir = tempfile::tempdir().unwrap();
    let [utf8, utf16] = ["utf8", "utf16"].map(|name| dir.path().join(name));
    let bytes: Vec<u8> = EXISTING.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(&utf8, EXISTING).unwrap();
    fs::write(&utf16, &bytes).unwrap();
    for file in [&utf8, &utf16] {
        merge(file, generated("one", "t")).unwrap();
    }
    assert_eq!(read(&utf16), read(&utf8));
    assert_eq!(fs::read(dir.path().join("utf16.bak")).unwrap(), bytes);
}

#[test]
fn new_file_has_mode_0600_and_second_merge_updates_credential() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("new/config");
    merge(&file, generated("one", "old")).unwrap();
    merge(&file, generated("one", "new")).unwrap();
    assert_eq!(read(&file), json!(generated("one", "new")));
    assert_eq!(mode(&file), 0o600);
}

#[test]
fn failed_merge_leaves_file_unchanged() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("config");
    for (text, cause) in [
        (EXISTING, "--prefix"),
        ("kind: Deployment\n", "not a kubeconfig"),
        ("replicas: 2\n", "not a kubeconfig"),
        ("users:\n- user: {token: s3cret\n", "line"),
    ] {
        fs::write(&file, text).unwrap();
        let error = format!("{:#}", merge(&file, generated("hub", "t")).unwrap_err());
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
    fs::write(dir.path().join("config.lock"), "").unwrap();
    assert!(format!("{:#}", merge(&file, generated("one", "t")).unwrap_err()).contains("config.lock"));
}

#[test]
fn no_op_merge_still_sets_mode_0600() {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    merge(&file, generated("one", "t")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    merge(&file, generated("one", "t")).unwrap();
    assert_eq!(mode(&file), 0o600);
}

/// Each context's credential: its user entry and exec plugin extensions.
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
fn merge_changes_credentials_of_generated_contexts_only() {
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
            let mut generated = generated(&format!("c{}-{}", context % 3, file % 2), &format!("t{}", token % 3));
            let extensions = (setting % 3 > 0).then(|| json!([{"name": "exec", "extension": setting % 3}]));
            generated.clusters[0].cluster.as_mut().unwrap().extensions =
                serde_json::from_value(json!(extensions)).unwrap();
            expected.extend(credentials(&generated));
            let other_files = Kubeconfig::read_from(&files[1 - file % 2]).unwrap_or_default();
            into_file(&files[file % 2], generated, "me", &other_files, None).unwrap();
            assert_eq!(credentials(&all()), expected, "seed {seed}");
        }
    }
}
