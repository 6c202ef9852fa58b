//! `/_fleet/clusters` and the selections, with the gate off.

use super::*;

/// Once the hub has seen every label, and `cluster1` is ready.
pub async fn lister(fixture: &Fixture) -> Result<(Client, Value)> {
    let lister = fixture.user("lister")?;
    let list = eventually("the hub knows its Spokes", || async {
        let list = lister.get("/_fleet/clusters?labelSelector=env").send().await?.ok()?;
        ensure!(names(&list) == ["cluster1", "waiting"] && list["clusters"][0]["ready"] == true, "{list}");
        Ok(list)
    })
    .await?;
    Ok((lister, list))
}

#[tokio::test]
async fn whoever_may_list_spokes_gets_labels_and_causes_and_can_select_by_them() -> Result<()> {
    let (lister, list) = lister(FIXTURE.get().await?).await?;
    assert_eq!(list["user"], "oidc:lister");
    assert_eq!(list["clusters"][0]["labels"]["env"], "prod");
    assert!(list["clusters"][0]["kubernetesVersion"].as_str().is_some_and(|version| version.starts_with("v1.")));
    let waiting =
        json!({"name": "waiting", "ready": false, "labels": {"env": "lab"}, "reason": "it has not joined yet"});
    assert_eq!(list["clusters"][1], waiting);
    for (selector, expected) in [("env+notin+(lab)", &["cluster1", "twin"][..]), ("!env", &["twin"]), ("env%3Dx", &[])]
    {
        let list = lister.get(format!("/_fleet/clusters?labelSelector={selector}")).send().await?.ok()?;
        assert_eq!(names(&list), expected, "{selector}");
    }
    Ok(())
}

#[tokio::test]
async fn rule_13_others_learn_neither_labels_nor_causes_by_the_list_or_by_a_selector() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    lister(fixture).await?;
    let user = fixture.user("nora")?;
    let list = user.get("/_fleet/clusters").send().await?.ok()?;
    assert_eq!(names(&list), ["cluster1", "twin", "waiting"]);
    assert_eq!(list["clusters"][2], json!({"name": "waiting", "ready": false}));
    ensure!(!list.to_string().contains("prod"), "{list}");
    for selector in ["env%3Dprod", "env%3Dnone"] {
        let refusal =
            user.get(format!("/_fleet/clusters?labelSelector={selector}")).send().await?.status_message(403)?;
        assert!(refusal.contains("\"list\" on spokes"), "{refusal}");
    }
    Ok(())
}
