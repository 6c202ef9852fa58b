//! `spokegate suspend` and `resume`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{SPOKES, eventually};

use crate::{FLEET, cli_as_alice, create_spoke, doctor::diagnose, join_another};

#[tokio::test]
async fn a_suspended_cluster_is_refused_until_the_doctors_advice_resumes_it() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (cli, alice) = (fleet.spokegate(), fleet.client().token(fleet.alice()));
    join_another(fleet, "resting").await?;
    for _ in 0..2 {
        assert_eq!(cli.run(["suspend", "resting"]).await?, "Suspended resting.\n");
    }
    eventually("the gateway refuses its callers", || async {
        let refusal = alice.get("/resting/version").send().await?.status_message(503)?;
        ensure!(refusal.contains("is suspended"), "{refusal}");
        Ok(())
    })
    .await?;

    assert!(cli_as_alice(fleet)?.fails(["resume", "resting"]).await?.contains("cannot patch"));
    assert_eq!(diagnose(&cli, &["resting"], "Suspended").await?["problem"]["fix"], "run `spokegate resume resting`");
    assert_eq!(cli.run(["resume", "resting"]).await?, "Resumed resting.\n");
    fleet.wait_until_served("resting").await
}

#[tokio::test]
async fn a_cluster_that_fails_is_named_and_the_others_are_changed() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cli = fleet.spokegate().args(["-o", "json"]);
    for name in ["held", "idle"] {
        create_spoke(fleet, name, json!({})).await?;
    }
    let output = cli.output(["suspend", "absent", "idle", "held"]).await?;
    assert!(output.code == 1 && output.stderr.contains("the cluster absent is not registered"), "{output:?}");
    assert_eq!(output.stdout.parse::<Value>()?, json!({"suspended": ["held", "idle"]}));
    assert_eq!(fleet.spoke("idle").await?["spec"]["suspended"], true);

    let annotations = json!({"spokegate.io/suspended-by": "security"});
    fleet.hub_api.patch(format!("{SPOKES}/held"), json!({"metadata": {"annotations": annotations}})).await?;
    let output = cli.output(["resume", "held", "idle"]).await?;
    assert!(output.code == 1 && output.stderr.contains("held stays suspended"), "{output:?}");
    assert_eq!(output.stdout.parse::<Value>()?, json!({"resumed": ["idle"]}));
    assert_eq!(fleet.spoke("idle").await?["spec"]["suspended"], false);
    assert_eq!(fleet.spoke("held").await?["metadata"]["annotations"]["spokegate.io/suspended-by"], "security");
    Ok(())
}
