//! The contexts that `login` merges. Of all that the gateway says, only checked cluster names are in them.

use std::{collections::BTreeMap, env, path::PathBuf};

use anyhow::{Context, Result};
use kube::config::AuthInfo;
use serde_json::json;
use spokegate_types::names::ClusterName;

use super::{
    entries::{self, ContextSpec, FleetScope},
    merge,
};
use crate::{
    client_config::{EXEC_V1, KubeconfigFiles},
    gateway::Gateway,
};

/// krew installs it under the second, and deletes the old version's folder at an upgrade.
const PROGRAM_NAMES: [&str; 2] = ["spokegate", "kubectl-spokegate"];

pub struct LoginContexts {
    pub file: PathBuf,
    pub clusters: Vec<String>,
    pub fleet: Option<String>,
    /// The user has contexts of these names that lead elsewhere.
    pub skipped: Vec<String>,
}

impl LoginContexts {
    pub fn merge(
        files: &KubeconfigFiles,
        gateway: &Gateway,
        clusters: impl Iterator<Item = ClusterName>,
        prefix: &str,
    ) -> Result<Self> {
        let file = files.first().context("there is no home directory; pass --kubeconfig")?;
        let mut specs: Vec<_> =
            clusters.map(|it| ContextSpec::cluster(gateway, prefix, &it, BTreeMap::new())).collect();
        let existing = files.load_existing()?;
        let path = entries::fleet_path_in(&existing, gateway, prefix).unwrap_or_else(|| FleetScope::All.path());
        entries::add_fleet(&mut specs, gateway, prefix, &path);
        let fleet = specs.last().map(|spec| spec.name.clone());

        let (user_name, user) = (entries::entry_name("login", gateway), plugin_user(gateway)?);
        let (all, other_files) = (entries::build(&specs, gateway, &user_name, &user), files.load_without(file)?);
        let mut skipped = [merge::conflicts(&existing, &all), merge::conflicts(&other_files, &all)].concat();
        skipped.sort();
        skipped.dedup();
        specs.retain(|spec| !skipped.contains(&spec.name));
        let fleet = fleet.filter(|name| !skipped.contains(name));

        let mut generated = entries::build(&specs, gateway, &user_name, &user);
        // For a user who has none. It takes no write, so a forgotten `--context` does no harm.
        generated.current_context = fleet.clone();
        merge::into_file(file, generated, &user_name, &other_files, None)?;
        let clusters = specs.into_iter().map(|spec| spec.name).filter(|name| Some(name) != fleet.as_ref()).collect();
        Ok(Self { file: file.clone(), clusters, fleet, skipped })
    }
}

fn plugin_user(gateway: &Gateway) -> Result<AuthInfo> {
    let exec = json!({
        "apiVersion": EXEC_V1,
        "command": plugin_command()?,
        "args": ["credential", "--gateway", gateway.server.to_string()],
        "installHint": "Install the spokegate CLI, and run `spokegate login` again.",
        "interactiveMode": "Never",
        // So that `credential` can refuse a client of another server.
        "provideClusterInfo": true,
    });
    Ok(serde_json::from_value(json!({"exec": exec}))?)
}

/// The bare name if `PATH` leads to this program, since an upgrade may move it.
fn plugin_command() -> Result<PathBuf> {
    let own = env::current_exe().context("cannot find this program's file")?;
    let path = env::var_os("PATH").unwrap_or_default();
    let leads_here = |name: &&str| {
        let file = format!("{name}{}", env::consts::EXE_SUFFIX);
        let mut dirs = env::split_paths(&path).filter(|dir| dir.is_absolute());
        let found = dirs.find_map(|dir| dir.join(&file).canonicalize().ok());
        found.is_some() && found == own.canonicalize().ok()
    };
    Ok(PROGRAM_NAMES.into_iter().find(leads_here).map_or(own, PathBuf::from))
}
