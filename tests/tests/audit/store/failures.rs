//! Two replicas and a real S3 server, through crashes, an outage of the store and a rolling restart.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Fleet, Link, Relay, SPOKES, eventually};

use super::minio::{BUCKET, KEY_ID, Minio, SECRET_KEY};
use crate::person::Person;

const LOCKS: &str = "/apis/spokegate.io/v1alpha1/locks";
const PREFIX: &str = "hub/a";

#[tokio::test]
async fn no_record_is_lost_or_doubled_in_a_bucket_with_object_lock() -> Result<()> {
    let builder = Fleet::builder().clusters(0).hub_replicas(2).user("hub", "carol", &["leads"]);
    let fleet = builder.start_api_servers().await?;
    let minio = Minio::start(&fleet).await?;
    let relay = Relay::start(minio.address)?;
    let keys = json!({"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY});
    let secret = json!({"metadata": {"name": "store"}, "stringData": keys});
    fleet.hub_api.create("/api/v1/namespaces/spokegate/secrets", secret).await?;
    let audit = json!({
        "store": format!("s3://{BUCKET}/{PREFIX}"),
        "endpoint": format!("http://{}", relay.address),
        "credentialsSecret": "store",
        "spool": {"uploadInterval": "1s"},
    });
    fleet.hub.configure(json!({"audit": audit})).await?;
    fleet.install_hub().await?;
    fleet.add_cluster_on("loopback", &fleet.hub_api).await?;
    fleet.join("loopback").await?;

    let mut answered = Vec::new();
    tokio::select! {
        never = load(&fleet, &mut answered) => never,
        result = failures(&fleet, &minio, &relay) => result?,
    }
    let expected = [
        "accessApproved carol",
        "accessGranted alice",
        "accessRequested alice",
        "accessRevoked alice",
        "caRotation ",
        "joined ",
        "locked ",
        "locked ",
        "policySet ",
        "resumed ",
        "suspended ",
        "unlocked ",
        "unlocked ",
    ];
    eventually("the events are stored", || async {
        let events = events(&minio.records(PREFIX).await?);
        ensure!(events.len() >= expected.len(), "{events:?}");
        Ok(())
    })
    .await?;
    let auditor = Person::new(&fleet, "auditor").await?;
    auditor.bind(&fleet, "spokegate-auditor", ["list", "auditrecords", ""]).await?;
    let search = || auditor.json(&["audit", "--user", "carol"]);
    assert_eq!(events(&eventually("the bucket is searched", search).await?), ["accessApproved carol"]);
    // A pod uploads its last records as it stops.
    let pods = fleet.hub.pods();
    futures::future::try_join_all(pods.iter().map(|pod| pod.stop())).await?;

    let records = minio.records(PREFIX).await?;
    assert_eq!(events(&records), expected);
    let key = |record: &Value| format!("{} {}", record["id"], record["stage"]);
    let requests: Vec<&Value> = records.iter().filter(|record| record["stage"] != "event").collect();
    assert_eq!(records.iter().map(key).collect::<BTreeSet<_>>().len(), records.len(), "a record is doubled");
    let logged: String = pods.iter().map(|pod| pod.envoy.stdout()).collect();
    let logged: Vec<Value> = logged.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let named = |record: &&Value| record["auditID"].is_string();
    assert_eq!(
        requests.iter().copied().filter(named).map(key).collect::<BTreeSet<_>>(),
        logged.iter().filter(named).map(key).collect::<BTreeSet<_>>(),
    );
    let ended: BTreeSet<_> =
        requests.iter().filter(|it| it["stage"] == "end").map(|it| it["auditID"].as_str()).collect();
    ensure!(!answered.is_empty() && answered.iter().all(|id| ended.contains(&Some(id.as_str()))));

    let versions = minio.versions().await?;
    assert_eq!(versions.iter().map(|(key, _)| key).collect::<BTreeSet<_>>().len(), versions.len(), "one was rewritten");
    let (key, version) = &versions[0];
    let refusal = minio.call("DELETE", &format!("/{}?versionId={version}", key.replace('=', "%3D")), "").await?.text();
    ensure!(refusal.contains("WORM protected"), "{refusal}");
    ensure!(pods.iter().all(|pod| !pod.fleet_api.log().contains(SECRET_KEY)));
    Ok(())
}

/// Each as its kind and its user. Of a CA rotation, only the first stage is sure to have been reached.
fn events(records: &[Value]) -> Vec<String> {
    let is_later_stage =
        |record: &Value| ["signing", "finished"].iter().any(|stage| record["details"]["stage"] == *stage);
    let events = records.iter().filter(|record| record["stage"] == "event" && !is_later_stage(record));
    let describe = |record: &Value| ["event", "user"].map(|key| record[key].as_str().unwrap_or_default()).join(" ");
    let mut events: Vec<_> = events.map(describe).collect();
    events.sort();
    events
}

/// Reads and writes in turn, on each replica. Keeps the `Audit-ID` of each that got any response.
async fn load(fleet: &Fleet, answered: &mut Vec<String>) {
    for number in 0.. {
        let client = fleet.client().at(fleet.hub.pod(number / 2 % 2).addresses.users).token(fleet.alice());
        let call = client.request(["GET", "DELETE"][number % 2], "/loopback/api/v1/namespaces/default/secrets/db");
        let id = format!("load-{number}");
        answered.extend(call.header("audit-id", &id).send().await.is_ok().then_some(id));
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

async fn failures(fleet: &Fleet, minio: &Minio, relay: &Relay) -> Result<()> {
    let (api, pods) = (&fleet.hub_api, fleet.hub.pods());
    request_access(fleet).await?;
    api.create(LOCKS, lock("brief")).await?;
    api.delete(format!("{LOCKS}/brief")).await?;
    api.create(LOCKS, lock("lasting")).await?;
    for suspended in [true, false] {
        api.patch(format!("{SPOKES}/loopback"), json!({"spec": {"suspended": suspended}})).await?;
    }
    eventually("all that is stored", || async {
        let events = events(&minio.records(PREFIX).await?);
        ensure!(events.len() == 11, "{events:?}");
        Ok(())
    })
    .await?;

    // The store gets an upload, and the fleet API is killed before it hears so.
    let before = minio.versions().await?.len();
    relay.set(Link::Slow(Duration::from_hours(1)));
    eventually("an upload is unanswered", || async {
        ensure!(minio.versions().await?.len() > before);
        Ok(())
    })
    .await?;
    relay.set(Link::Closed);
    for pod in &pods {
        pod.fleet_api.kill();
        pod.start_fleet_api().await?;
    }
    pods[1].sidecar.kill();
    pods[1].sidecar.start()?;
    pods[1].wait_until_ready().await?;

    // The Lease passes on, and one replica is down as the Lock goes.
    pods[0].stop().await?;
    api.delete(format!("{LOCKS}/lasting")).await?;
    pods[0].start().await?;
    pods[0].wait_until_ready().await?;
    eventually("the uploads fail", || async {
        ensure!(!pods[0].fleet_metrics().await?.contains("audit_upload_failures_total 0\n"));
        Ok(())
    })
    .await?;
    relay.set(Link::Up);
    pods[1].restart().await?;
    fleet.spokegate().run(["rotate-ca"]).await.map(drop)
}

fn lock(name: &str) -> Value {
    json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Lock", "metadata": {"name": name}, "spec": {"users": ["bob"]}})
}

async fn request_access(fleet: &Fleet) -> Result<()> {
    let terms = json!({"maxDuration": "4h", "approvals": 1, "approvers": {"groups": ["leads"]}});
    let spec = json!({"subjects": {"groups": ["ops"]}, "allClusters": true, "request": terms});
    let metadata = json!({"name": "oncall"});
    let policy =
        json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "AccessPolicy", "metadata": metadata, "spec": spec});
    fleet.hub_api.apply(policy).await?;
    let post = async |user: &str, path: &str, body: Value| {
        let client = fleet.client().token(fleet.hub_api.token(user));
        let call = || async { client.post(format!("/_fleet/access/requests{path}")).json(&body).send().await?.ok() };
        eventually("the gateway takes the action", call).await
    };
    let request = post("alice", "", json!({"policy": "oncall", "reason": "an incident"})).await?;
    let name = request["name"].as_str().unwrap_or_default();
    post("carol", &format!("/{name}/approve"), json!({})).await?;
    post("alice", &format!("/{name}/revoke"), json!({})).await.map(drop)
}
