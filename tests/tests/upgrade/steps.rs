//! Runs the changelog's upgrade steps as they are written.

use std::env::join_paths;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spokegate_tests::*;

pub struct Steps {
    pub breaks: Vec<Break>,
    shell: Tool,
}

/// A shell in the fleet's folder, as the manual assumes it: `hub` is the current context, and each cluster has one.
pub fn shell(fleet: &Fleet, cli: &Version) -> Result<Tool> {
    let clusters = fleet.clusters();
    let apis = [&fleet.hub_api].into_iter().chain(clusters.iter().map(|cluster| &cluster.api));
    let (cli, tools) = (cli.cli.parent().context("no folder")?, tools::tools_dir().join("env/bin"));
    let shell = Tool::new("/bin/sh")
        .env("KUBECONFIG", join_paths(apis.map(|api| &api.kubeconfig))?)
        .env("PATH", join_paths([cli, &tools, "/usr/bin".as_ref(), "/bin".as_ref()])?);
    Ok(shell.args(["-e", "-c", r#"cd "$0"; eval "$1""#]).args([fleet.path("")]))
}

impl Steps {
    pub fn read(fleet: &Fleet) -> Result<Self> {
        Ok(Self { breaks: Break::all()?, shell: shell(fleet, &Version::current()?)? })
    }

    fn all(&self) -> impl Iterator<Item = (&str, &UpgradeStep)> {
        self.breaks.iter().flat_map(|each| each.steps.iter().map(|step| (each.title.as_str(), step)))
    }

    pub async fn run_before_the_upgrade(&self) -> Result<()> {
        for (title, step) in self.all() {
            if let UpgradeStep::Before(script) = step {
                self.run(title, script).await?;
            }
        }
        Ok(())
    }

    pub async fn run_after_the_upgrade(&self) -> Result<()> {
        for (title, step) in self.all() {
            if let UpgradeStep::After(script) = step {
                self.run(title, script).await?;
            }
        }
        Ok(())
    }

    async fn run(&self, title: &str, script: &str) -> Result<()> {
        self.shell.run([script]).await.map(drop).with_context(|| format!("the upgrade step of {title:?} failed"))
    }

    /// Upgrades the Helm release to this commit's chart, with the changelog's values. Its pods stay as they are.
    pub async fn helm_upgrade(&self, release: &Release, chart: Chart) -> Result<()> {
        let (before, mut changes) = (release.values(), json!({}));
        let is_set = |name: &str| before.pointer(&format!("/{}", name.replace('.', "/"))).is_some();
        for (_, step) in self.all() {
            if let UpgradeStep::Values { chart: of, if_set, values } = step
                && *of == chart
                && if_set.as_deref().is_none_or(is_set)
            {
                overlay(&mut changes, values);
            }
        }
        release.set_version(Version::current()?);
        release.configure(changes).await
    }
}

/// As Helm combines two files of values. A null stays, so that it removes the earlier release's value.
fn overlay(values: &mut Value, more: &Value) {
    match more.as_object() {
        Some(fields) => fields.iter().for_each(|(key, value)| overlay(&mut values[key], value)),
        None => values.clone_from(more),
    }
}
