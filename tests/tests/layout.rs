//! Which of our crates may depend on which. `docs/design/architecture.md` has the picture.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spokegate_tests::{Tool, tools};

const CLI: &str = "spokegate";

/// A crate may depend only on those in later rows, in its tests too.
const ROWS: &[&[&str]] = &[
    &["spokegate-sidecar", CLI],
    &["spokegate-hub", "spokegate-agent", "spokegate-fleet-api", "spokegate-integrations"],
    &["spokegate-authn", "spokegate-access", "spokegate-services"],
    &["spokegate-tunnel", "spokegate-control", "spokegate-envoy", "spokegate-audit"],
    &["spokegate-k8s", "spokegate-storage"],
    &["spokegate-pki"],
    &["spokegate-api", "spokegate-supervisor"],
    &["spokegate-types", "spokegate-frame"],
];

/// The crates that have no server code.
const FOR_THE_CLI: &[&str] = &["spokegate-storage", "spokegate-pki", "spokegate-api", "spokegate-types"];

fn row(name: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&name))
}

/// Each crate of `sidecar/` or of a row, with the crates of this workspace that it depends on.
async fn dependencies() -> Result<BTreeMap<String, BTreeSet<String>>> {
    let cargo = Tool::new(env!("CARGO")).args(["metadata", "--format-version=1", "--no-deps", "--manifest-path"]);
    let metadata: Value = serde_json::from_str(&cargo.args([tools::root().join("Cargo.toml")]).run([""; 0]).await?)?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let sidecar = format!("{}/sidecar/", text(&metadata["workspace_root"]));
    let mut crates = BTreeMap::new();
    for package in metadata["packages"].as_array().context("no packages")? {
        let name = text(&package["name"]);
        if row(&name).is_some() || text(&package["manifest_path"]).starts_with(&sidecar) {
            let all = package["dependencies"].as_array().context("no dependencies")?;
            crates.insert(name, all.iter().filter(|it| it["path"].is_string()).map(|it| text(&it["name"])).collect());
        }
    }
    Ok(crates)
}

/// So hub and agent stay apart, and no sidecar crate depends on `filter/policy`, which is in no row.
#[tokio::test]
async fn a_crate_depends_only_on_those_in_later_rows() -> Result<()> {
    let crates = dependencies().await?;
    let (found, listed): (BTreeSet<_>, BTreeSet<_>) =
        (crates.keys().map(String::as_str).collect(), ROWS.concat().into_iter().collect());
    assert_eq!(found, listed, "each crate needs a row");
    for (name, used) in &crates {
        for dependency in used {
            ensure!(row(dependency) > row(name), "{name} may not depend on {dependency}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_cli_depends_on_no_crate_with_server_code() -> Result<()> {
    let crates = dependencies().await?;
    ensure!(!crates[CLI].is_empty(), "found no dependency of the CLI");
    for name in FOR_THE_CLI.iter().chain([&CLI]) {
        for dependency in &crates[*name] {
            ensure!(FOR_THE_CLI.contains(&dependency.as_str()), "{name} would bring {dependency} into the CLI");
        }
    }
    Ok(())
}
