//! A hub with the gate on, whose API server fails, and whose CRD lets through Locks that it cannot read.

use anyhow::Result;
use serde_json::json;
use spokegate_tests::*;

use super::fixture::*;

const API: &str = "/cluster1/api";

/// One test, since each part disturbs the whole hub.
#[tokio::test]
async fn rule_16_grants_and_locks_hold_at_the_gate_and_through_failures() -> Result<()> {
    let issuer = TokenIssuer::start()?;
    let values = json!({"gate": {"enabled": true}, "authentication": {"jwt": [issuer.authenticator]}});
    let fleet = Fleet::builder().record_api("cluster1").hub_values(values).start_api_servers().await?;
    fleet.hub.configure(json!({})).await?;
    fleet.hub_api.bind(None, "spokegate-connect", "Group", "dev").await?;
    fleet.install_hub().await?;
    fleet.join("cluster1").await?;
    serve_streams(&fleet).await?;
    let user = |name: &str, groups: &[&str]| {
        anyhow::Ok(fleet.client().token(issuer.sign("1", json!({"sub": name, "groups": groups}))?))
    };

    a_request_opens_the_gate_and_ends_by_the_clock_in_an_outage(&fleet, &user("guest", &[])?).await?;
    no_object_stops_a_replica_or_unlocks_anyone(
        &fleet,
        [user("a", &["dev"])?, user("b", &["dev"])?, user("c", &["dev"])?],
    )
    .await?;
    a_replica_is_unready_until_it_has_listed_the_locks(&fleet, &user("b", &["dev"])?).await
}

async fn a_request_opens_the_gate_and_ends_by_the_clock_in_an_outage(fleet: &Fleet, guest: &Client) -> Result<()> {
    fleet.hub_api.apply(object("Spoke", "elsewhere", json!({}))).await?;
    fleet.hub_api.apply(on_request("guest", "oidc:guest")).await?;
    let has_hint = async |it: &Client| {
        Ok(it.get(API).send().await?.status_message(403)?.contains("spokegate access request guest --cluster cluster1"))
    };
    everywhere(fleet, guest, true, has_hint).await?;
    assert_eq!(listed(guest).await?, "");

    request_access(guest, "guest", "20s").await?;
    everywhere(fleet, guest, "cluster1", listed).await?;
    let found = guest.get("/_fleet/all/api/v1/namespaces/demo").send().await?.ok()?;
    assert_eq!(found["metadata"]["name"], "demo@cluster1");
    let mut open = Open::of(fleet, guest, "cluster1").await?;
    fleet.hub_api.process.signal(Signal::SIGSTOP)?;
    open.are_live(fleet).await?;
    assert_eq!(policies_on(guest, "cluster1").await?, "guest");
    assert_eq!(open.end(fleet).await?, "its access by the AccessPolicy \"guest\" has ended");
    let refused = status(guest, API).await?;
    assert!(matches!(refused, 403 | 503), "{refused}");
    fleet.hub_api.process.signal(Signal::SIGCONT)?;
    everywhere(fleet, guest, true, has_hint).await
}

async fn no_object_stops_a_replica_or_unlocks_anyone(fleet: &Fleet, callers: [Client; 3]) -> Result<()> {
    let hub = &fleet.hub_api;
    let expect = async |codes: [u16; 3]| {
        for (client, code) in callers.iter().zip(codes) {
            everywhere(fleet, client, code, async |it| status(it, API).await).await?;
        }
        anyhow::Ok(())
    };
    hub.apply(object("Lock", "edited", json!({"users": ["oidc:a"]}))).await?;
    expect([403, 200, 200]).await?;

    // As a later release's CRD may allow what this one cannot read.
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": anything}});
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/locks.spokegate.io";
    hub.patch(crd, json!({"spec": {"versions": [version]}})).await?;
    eventually("the CRD has changed", || hub.patch(format!("{LOCKS}/edited"), json!({"spec": {"users": 7}}))).await?;
    let request = json!({"policy": "guest", "duration": "1h", "reason": "none"});
    for (plural, mut made) in [
        ("accesspolicies", on_request("late", "nobody")),
        ("accessrequests", object("AccessRequest", "late", request)),
        ("locks", object("Lock", "late", json!({"users": "oidc:b", "until": "2020-01-01T00:00:00Z"}))),
    ] {
        // Kubernetes takes this time, and our library does not.
        let entry = json!({
            "manager": "a", "operation": "Update", "apiVersion": "spokegate.io/v1alpha1", "time": "9999-12-31T23:59:59Z",
            "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:a": {}}}},
        });
        made["metadata"]["labels"] = json!({"a": "b"});
        let all = format!("/apis/spokegate.io/v1alpha1/{plural}");
        hub.create(&all, made).await?;
        let stored = hub.patch(format!("{all}/late"), json!({"metadata": {"managedFields": [entry]}})).await?;
        assert!(stored.to_string().contains("9999-12-31"), "{stored}");
    }
    expect([403, 403, 200]).await
}

async fn a_replica_is_unready_until_it_has_listed_the_locks(fleet: &Fleet, locked: &Client) -> Result<()> {
    let (hub, pod) = (&fleet.hub_api, fleet.hub.pod(0));
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/spokegate-hub-access";
    let rules = hub.get(role).await?["rules"].clone();
    let without_locks: serde_json::Value = serde_json::from_str(&rules.to_string().replace("\"locks\"", "\"none\""))?;
    hub.patch(role, json!({"rules": without_locks})).await?;
    pod.kill();
    pod.start().await?;
    pod.wait_until_unready("the Locks cannot be listed").await?;
    hub.patch(role, json!({"rules": rules})).await?;
    pod.wait_until_ready().await?;
    everywhere(fleet, locked, 403, async |it| status(it, API).await).await?;
    eventually("every watch works", || async {
        anyhow::ensure!(pod.metric("spokegate_watches_failing").await? == 0.0);
        Ok(())
    })
    .await
}
