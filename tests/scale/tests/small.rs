//! The scale run at a size that suits every test run. It checks counts, and no times.

use anyhow::Result;
use serde_json::Value;
use spokegate_tests::{Sandbox, command};

#[test]
fn forty_clusters_join_and_serve_with_no_writes_at_idle_or_after_a_restart() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    let json = sandbox.path("scale.json");
    let mut run = command(env!("CARGO_BIN_EXE_spokegate-scale"));
    assert!(
        run.args(["--spokes=40", "--idle=10s", "--only=one-replica,two-replicas,changes,ocm", "--json"])
            .arg(&json)
            .status()?
            .success()
    );
    let figures: Value = serde_json::from_slice(&std::fs::read(json)?)?;
    assert_eq!(figures[0]["idle writes, but for the Lease"], 0.0);
    assert_eq!(figures[0]["writes after kill"], 0.0);
    assert_eq!(figures[1]["idle writes, but for the Lease"], 0.0);
    assert!(["tunnels on replica 1", "tunnels on replica 2"].iter().all(|what| figures[1][what].as_f64() > Some(0.0)));
    assert_eq!(figures[3]["idle writes, but for the Lease"], 0.0);
    assert_eq!(figures[3]["writes after a restart"], 0.0);
    Ok(())
}

#[test]
fn twenty_clusters_bind_a_policy_with_few_writes_and_none_at_idle() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    let json = sandbox.path("scale.json");
    let mut run = command(env!("CARGO_BIN_EXE_spokegate-scale"));
    assert!(run.args(["--spokes=20", "--idle=3s", "--only=access-policy", "--json"]).arg(&json).status()?.success());
    let figures: Value = serde_json::from_slice(&std::fs::read(json)?)?;
    assert!(figures[0]["writes a cluster"].as_f64().is_some_and(|writes| (1.0..3.0).contains(&writes)));
    assert_eq!(figures[0]["writes after kill"], 0.0);
    assert_eq!(figures[0]["idle writes, but for the Lease"], 0.0);
    Ok(())
}

/// Each run fails unless its lists have every pod.
#[test]
fn fleet_queries_have_the_pods_of_every_cluster_that_answers() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    let mut run = command(env!("CARGO_BIN_EXE_spokegate-scale"));
    run.args(["--spokes=20", "--pods=400", "--only=fleet-list,fleet-frozen,fleet-memory", "--json"]);
    assert!(run.arg(sandbox.path("scale.json")).status()?.success());
    Ok(())
}
