//! What happens to one cluster, or to one of its objects, reaches no other, and its callers are told the cause.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use spokegate_tests::*;

const WATCH: &str = "api/v1/namespaces/demo/configmaps?watch=1";

fn alice(fleet: &Fleet) -> Client {
    fleet.client().token(fleet.alice())
}

async fn set_spec(fleet: &Fleet, cluster: &str, spec: Value) -> Result<Value> {
    fleet.hub_api.patch(format!("{SPOKES}/{cluster}"), json!({"spec": spec})).await
}

fn direct(address: SocketAddr) -> Value {
    json!({"transport": "direct", "direct": {"address": address}})
}

async fn until_refused(fleet: &Fleet, cluster: &str, cause: &str) -> Result<String> {
    eventually(&format!("callers are told {cause:?}"), || async {
        let message = alice(fleet).get(format!("/{cluster}/version")).send().await?.status_message(503)?;
        ensure!(message.contains(cause), "{message}");
        Ok(message)
    })
    .await
}

/// The connections that hub Envoy has started to agents, but for upgrades.
async fn connections_started(fleet: &Fleet) -> Result<u64> {
    let stats = fleet.hub.pod(0).envoy_admin("/stats?filter=^cluster.agents.upstream_cx_total$").await?;
    Ok(stats.split_once(": ").context("no such statistic")?.1.trim().parse()?)
}

async fn assert_open(fleet: &Fleet, watch: &mut Streaming, name: &str) -> Result<()> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "demo"}});
    fleet.cluster("cluster1").api.apply(object).await?;
    while watch.next_json().await?["object"]["metadata"]["name"] != name {}
    Ok(())
}

#[tokio::test]
async fn one_clusters_changes_and_outages_leave_the_others_connections_and_the_filters_configuration() -> Result<()> {
    let fleet = Fleet::builder().start().await?;
    let (alice, hub) = (alice(&fleet), fleet.hub.pod(0));
    let filter = hub.xds("filter")?;
    let mut other = alice.get(format!("/cluster1/{WATCH}")).stream().await?;
    let dials = |transport| {
        let series = format!("spokegate_tunnel_dials_total{{transport=\"{transport}\",outcome=\"connected\"}}");
        let hub = &hub;
        async move { hub.metric(&series).await }
    };

    let edge = fleet.add_cluster_on("edge", &fleet.cluster("cluster1").api).await?;
    fleet.join("edge").await?;
    let mut watch = alice.get(format!("/edge/{WATCH}")).stream().await?;
    let before = connections_started(&fleet).await?;
    let relay = Balancer::start(([127, 0, 0, 1], 0).into())?;
    relay.set_backends(vec![edge.agent.first_addresses.envoy]);
    set_spec(&fleet, "edge", direct(relay.address)).await?;
    eventually("a request takes a new connection", || async {
        alice.get("/edge/version").send().await?.ok()?;
        ensure!(connections_started(&fleet).await? > before && dials("direct").await? > 0.0);
        Ok(())
    })
    .await?;
    alice.get("/cluster1/version").send().await?.ok()?;
    assert_eq!(connections_started(&fleet).await?, before + 1, "only edge's pool is retired");
    assert_open(&fleet, &mut watch, "moved").await?;
    drop(watch);

    // The first caller, whose dial fails, gets the cause too.
    let closed = fleet.free_address()?;
    set_spec(&fleet, "edge", direct(closed)).await?;
    let message = until_refused(&fleet, "edge", "Connection refused").await?;
    assert!(!message.contains(".sock") && !message.contains(&closed.to_string()), "{message}");
    let revived = Balancer::start(closed)?;
    revived.set_backends(vec![edge.agent.first_addresses.envoy]);
    fleet.wait_until_served("edge").await?;

    for (spec, cause) in [(direct(fleet.free_address()?), "refused"), (json!({"transport": "builtin"}), "no tunnel")] {
        edge.agent.pod(0).kill();
        set_spec(&fleet, "edge", spec).await?;
        until_refused(&fleet, "edge", cause).await?;
        eventually("callers are refused without a dial", || async {
            let before = connections_started(&fleet).await?;
            let message = alice.get("/edge/version").send().await?.status_message(503)?;
            ensure!(message.contains(cause) && connections_started(&fleet).await? == before, "{message}");
            Ok(())
        })
        .await?;
    }

    let before = connections_started(&fleet).await?;
    set_spec(&fleet, "edge", json!({"suspended": true})).await?;
    until_refused(&fleet, "edge", "suspended").await?;
    fleet.delete_spoke("edge").await?;
    until_refused(&fleet, "edge", "not registered").await?;
    alice.get("/cluster1/version").send().await?.ok()?;
    assert_eq!((connections_started(&fleet).await?, hub.xds("filter")?), (before, filter));
    assert_open(&fleet, &mut other, "untouched").await
}

#[tokio::test]
async fn an_unreadable_spoke_or_enrolment_keeps_its_last_good_state_and_can_still_be_suspended() -> Result<()> {
    let fleet = Fleet::builder().start().await?;
    let alice = alice(&fleet);
    let mut watch = alice.get(format!("/cluster1/{WATCH}")).stream().await?;

    let secret = fleet.secret_path("spokegate-enrolment.cluster1");
    let good = fleet.hub_api.get(&secret).await?["data"].take();
    let damage = json!({"metadata": {"labels": null}, "stringData": {"enrolment.json": "{"}});
    fleet.hub_api.patch(&secret, damage).await?;
    assert!(fleet.wait_for_reason("cluster1", "Ready", "Invalid").await?.contains("is damaged"));
    assert_open(&fleet, &mut watch, "damaged").await?;
    alice.get("/cluster1/version").send().await?.ok()?;
    assert_eq!(fleet.hub_api.secret_text(&secret, "enrolment.json").await?, "{");
    fleet.hub_api.patch(&secret, json!({"data": good})).await?;
    fleet.wait_for_reason("cluster1", "Ready", "Ready").await?;

    // Kubernetes takes this time, and our library does not.
    let entry = json!({
        "manager": "a", "operation": "Update", "apiVersion": "spokegate.io/v1alpha1", "time": "9999-12-31T23:59:59Z",
        "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:a": {}}}},
    });
    let spoke = format!("{SPOKES}/cluster1");
    let mut fields = fleet.hub_api.patch(&spoke, json!({"metadata": {"labels": {"a": "b"}}})).await?;
    let mut fields = fields["metadata"]["managedFields"].take();
    fields.as_array_mut().into_iter().for_each(|all| all.push(entry.clone()));
    let stored = fleet.hub_api.patch(&spoke, json!({"metadata": {"managedFields": fields}})).await?;
    assert!(stored.to_string().contains("9999-12-31"), "{stored}");
    assert!(fleet.spokegate().run(["status"]).await?.contains("cluster1"));

    // As the CRD of a later release might.
    let patch = r#"[{"op": "add", "value": "mesh",
        "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/transport/enum/-"}]"#;
    fleet.hub_api.kubectl().run(["patch", "crd", "spokes.spokegate.io", "--type=json", "--patch", patch]).await?;
    eventually("the API server takes the value", || set_spec(&fleet, "cluster1", json!({"transport": "mesh"}))).await?;
    assert!(fleet.wait_for_reason("cluster1", "Ready", "Invalid").await?.contains("cannot read spec.transport"));
    fleet.hub_api.event_about("default", "Invalid", "cannot read spec.transport").await?;
    let writes = || {
        let is_write = |event: &&Value| event["objectRef"]["subresource"] == "status" && event["verb"] == "patch";
        fleet.hub_api.audit_events().iter().filter(is_write).count()
    };
    eventually("the hub stops writing the status", || async {
        let before = writes();
        tokio::time::sleep(Duration::from_secs(2)).await;
        ensure!(before > 0 && writes() == before);
        Ok(())
    })
    .await?;
    assert_open(&fleet, &mut watch, "unreadable").await?;
    alice.get("/cluster1/version").send().await?.ok()?;

    fleet.spokegate().run(["suspend", "cluster1"]).await?;
    until_refused(&fleet, "cluster1", "suspended").await?;
    assert!(with_timeout("the watch ends", watch.next_json()).await?.is_err());

    // A new replica has no last good state, and guesses no transport.
    set_spec(&fleet, "cluster1", json!({"suspended": false})).await?;
    fleet.hub.pod(0).restart().await?;
    until_refused(&fleet, "cluster1", "cannot read spec.transport").await.map(drop)
}

#[tokio::test]
async fn every_worker_refuses_while_its_feed_is_silent_and_catches_up_with_a_restarted_sidecar() -> Result<()> {
    let fleet = Fleet::builder().workers(2).start().await?;
    let (alice, hub) = (alice(&fleet), fleet.hub.pod(0));
    // Envoy gives each of two open connections to another worker.
    let connections = [alice.http2().connect().await?, alice.http2().connect().await?];
    let until_all_say = async |cause: &str| {
        for connection in &connections {
            eventually(cause, || async {
                let response =
                    alice.http2().get("/cluster1/version").send_on(&mut connection.share().context("h2")?).await?;
                ensure!(response.text().contains(cause), "{}", response.text());
                Ok(())
            })
            .await?;
        }
        anyhow::Ok(())
    };
    until_all_say("gitVersion").await?;
    hub.sidecar.signal(Signal::SIGSTOP)?;
    until_all_say("has no current list of clusters").await?;

    fleet.delete_spoke("cluster1").await?;
    hub.sidecar.kill();
    hub.sidecar.start()?;
    until_all_say("is not registered").await
}
