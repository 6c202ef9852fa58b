//! The leader's writes of status, beside other controllers and across a restart.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::fixture::{LEASE, throughout};

const RESOLVER: &str = "/apis/proxy.open-cluster-management.io/v1alpha1/managedproxyserviceresolvers/web";

fn condition(kind: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

fn find<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
}

async fn apply_foreign_condition(api: &ApiServer, path: &str) -> Result<()> {
    let object = api.get(path).await?;
    let applied = json!({
        "apiVersion": object["apiVersion"],
        "kind": object["kind"],
        "status": {"conditions": [condition("Foreign")]},
    });
    let call = api.admin().request("PATCH", format!("{path}/status?fieldManager=another-controller"));
    let call = call.header("content-type", "application/apply-patch+yaml").body(applied.to_string());
    call.send().await?.success().map(drop)
}

async fn wait_for_reason(api: &ApiServer, path: &str, kind: &str, reason: &str) -> Result<Value> {
    eventually(&format!("{kind} of {path} has the reason {reason}"), || async {
        let object = api.get(path).await?;
        ensure!(find(&object, kind).context("no such condition")?["reason"] == reason, "{}", object["status"]);
        Ok(object)
    })
    .await
}

#[tokio::test]
async fn status_keeps_other_controllers_conditions_and_a_restarted_leader_resumes_without_a_write() -> Result<()> {
    let fleet = Fleet::builder().clusters(0).start().await?;
    let (api, spoke, hub) = (&*fleet.hub_api, &format!("{SPOKES}/edge"), fleet.hub.pod(0));
    let object = json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": "edge"}});
    api.apply(object).await?;
    let set = json!({"managedClusterSet": {"name": "prod"}});
    let service = json!({"serviceRef": {"namespace": "demo", "name": "web"}});
    api.apply(json!({
        "apiVersion": "proxy.open-cluster-management.io/v1alpha1",
        "kind": "ManagedProxyServiceResolver",
        "metadata": {"name": "web"},
        "spec": {"managedClusterSelector": set, "serviceSelector": service},
    }))
    .await?;
    wait_for_reason(api, RESOLVER, "ServiceResolverAvaliable", "ManagedClusterSetNotExisted").await?;
    eventually("the Spoke has a status", || async { find(&api.get(spoke).await?, "Joined").map(drop).context("none") })
        .await?;

    // By merge patch, as the last release wrote it: a field and a condition that no longer apply.
    hub.kill();
    let mut conditions = api.get(spoke).await?["status"]["conditions"].take();
    conditions.as_array_mut().context("no conditions")?.push(condition("CACurrent"));
    let outdated = json!({"status": {"agentVersion": "0.1.0", "conditions": conditions}});
    api.patch(format!("{spoke}/status"), outdated).await?;
    apply_foreign_condition(api, spoke).await?;
    apply_foreign_condition(api, RESOLVER).await?;
    let labels = json!({"cluster.open-cluster-management.io/clusterset": "prod"});
    api.patch(spoke, json!({"metadata": {"labels": labels}, "spec": {"suspended": true}})).await?;
    hub.start().await?;
    let resolver =
        wait_for_reason(api, RESOLVER, "ServiceResolverAvaliable", "ManagedProxyServiceResolverAvaliable").await?;
    let updated = eventually("the outdated parts are removed", || async {
        let object = api.get(spoke).await?;
        ensure!(object["status"].get("agentVersion").is_none() && find(&object, "CACurrent").is_none(), "{object}");
        Ok(object)
    })
    .await?;
    assert_eq!(find(&updated, "Joined").context("no Joined")?["observedGeneration"], 2);
    assert_eq!([find(&updated, "Foreign"), find(&resolver, "Foreign")], [Some(&condition("Foreign")); 2]);

    let acquired = api.get(LEASE).await?["spec"]["acquireTime"].take();
    hub.kill();
    let writes = || {
        let is_write = |event: &&Value| event["objectRef"]["subresource"] == "status" && event["verb"] == "patch";
        api.audit_events().iter().filter(is_write).count()
    };
    hub.start().await?;
    let (started, before) = (Instant::now(), writes());
    eventually("it leads again", || async {
        (hub.metric("spokegate_leader").await? == 1.0).then_some(()).context("not yet")
    })
    .await?;
    assert!(started.elapsed() < Duration::from_secs(15), "it waited for its own Lease to expire");
    assert_eq!(api.get(LEASE).await?["spec"]["acquireTime"], acquired);
    throughout(Duration::from_secs(3), async || (writes() == before).then_some(()).context("it wrote a status")).await
}
