//! A hub that would not enforce a Lock cannot be installed beside one.

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::*;

use super::fixture::{LOCKS, object};

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/spokegate/deployments/spokegate-hub";

#[tokio::test]
async fn rule_16_the_last_release_and_a_lock_exclude_each_other() -> Result<()> {
    let fleet = Fleet::builder().clusters(0).start_api_servers().await?;
    let (hub, released) = (&fleet.hub_api, fleet.path("released"));
    unpack_last_release(&released).await?;
    let helm = Tool::new(tools::pinned("helm")?).env("KUBECONFIG", &hub.kubeconfig).args(["-n", "spokegate"]);
    for root in [released.as_path(), tools::root()] {
        helm.clone()
            .args(["upgrade", "--install", "hub"])
            .args([root.join("charts/spokegate-hub")])
            .run([""; 0])
            .await?;
    }
    let lock = object("Lock", "bob", json!({"users": ["bob"]}));
    let stored = eventually("the Lock is made", || hub.apply(lock.clone())).await?;

    // As `kubectl rollout undo` would.
    let undo = json!({"spec": {"template": {"metadata": {"annotations": {"spokegate.io/enforces-locks": null}}}}});
    eventually("the policy is in force", || async {
        let outcome = hub.patch(format!("{DEPLOYMENT}?dryRun=All"), undo.clone()).await.map(drop);
        ensure!(format!("{outcome:?}").contains("would not enforce the Lock bob"), "{outcome:?}");
        Ok(())
    })
    .await?;
    hub.patch(DEPLOYMENT, json!({"spec": {"template": {"metadata": {"annotations": {"a": "b"}}}}})).await?;
    let refusal = helm.fails(["rollback", "hub", "1"]).await?;
    assert!(refusal.contains("would not enforce the Lock bob"), "{refusal}");
    let account = "--as=system:serviceaccount:spokegate:spokegate-hub";
    hub.kubectl().run(["auth", "can-i", "watch", "locks.spokegate.io", account]).await?;

    helm.run(["upgrade", "hub", &tools::root().join("charts/spokegate-hub").to_string_lossy()]).await?;
    helm.run(["uninstall", "hub", "--keep-history"]).await?;
    assert_eq!(hub.get(format!("{LOCKS}/bob")).await?, stored);
    assert!(helm.fails(["rollback", "hub", "1"]).await?.contains("would not enforce the Lock bob"));

    hub.delete(format!("{LOCKS}/bob")).await?;
    eventually("the rollback passes", || helm.run(["rollback", "hub", "1"])).await?;
    eventually("no Lock can be made", || async {
        let refusal = hub.admin().post(format!("{LOCKS}?dryRun=All")).json(&lock).send().await?.status_message(403)?;
        ensure!(refusal.contains("Upgrade the hub first"), "{refusal}");
        Ok(())
    })
    .await
}
