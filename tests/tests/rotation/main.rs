//! Certificates over the life of a fleet: renewal, rotation of the CA, loss and restore.
//!
//! Each test has a fleet of its own, whose agents share the hub's API server to save CPU.

mod churn;
mod offline;
mod restore;

use anyhow::{Context, Result};
use serde_json::Value;
use spokegate_tests::*;

const FLEET_CA: &str = "spokegate-fleet-ca";

async fn join_all(fleet: &Fleet, names: &[&str]) -> Result<()> {
    for name in names {
        fleet.add_cluster_on(name, &fleet.hub_api).await?;
    }
    futures::future::try_join_all(names.iter().map(|name| fleet.join(name))).await?;
    for name in names {
        fleet.wait_for_reason(name, "Ready", "Ready").await?;
    }
    Ok(())
}

async fn rotate_ca(fleet: &Fleet, flags: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&fleet.spokegate().args(["rotate-ca", "-o", "json"]).run(flags).await?)?)
}

async fn status(fleet: &Fleet, name: &str, field: &str) -> Result<String> {
    Ok(fleet.spoke(name).await?["status"][field].as_str().with_context(|| format!("no {field}"))?.to_owned())
}
