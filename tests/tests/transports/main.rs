//! The same calls over every transport, and the hub's port for konnectivity clients.

mod checks;
mod egress;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use checks::{dials, expose_echo, kubectl_streams_and_suspension, tls_secret};
use serde_json::json;
use spokegate_tests::*;

struct Fixture {
    fleet: Fleet,
    /// Of both ends of the konnectivity port.
    authority: Authority,
    _echo: Recorder,
}

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let values = json!({"konnectivity": {"enabled": true, "clientCASecret": "server", "servingSecret": "server"}});
        let fleet = Fleet::builder().hub_values(values).start_api_servers().await?;
        let authority = Authority::new("konnectivity")?;
        tls_secret(&fleet, "server", &authority, &authority.server(&["127.0.0.1"])?).await?;
        tls_secret(&fleet, "client", &authority, &authority.client("gateway", &[])?).await?;
        fleet.install_hub().await?;
        let echo = expose_echo(&fleet).await?;
        fleet.join("cluster1").await?;
        Ok(Fixture { fleet, authority, _echo: echo })
    })
});

/// Each test has a Spoke of its own, since the checks suspend it.
async fn add(fleet: &Fleet, name: &str) -> Result<Arc<Cluster>> {
    fleet.add_cluster_on(name, &fleet.cluster("cluster1").api).await
}

#[tokio::test]
async fn builtin_works_through_an_https_proxy_and_a_wrong_password_is_explained() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let proxy = ForwardProxy::start(fleet.tunnels_address, Duration::ZERO)?;
    let agent = &add(fleet, "proxied").await?.agent;
    let values = |url: String| json!({"proxy": {"httpsProxy": url, "noProxy": ".svc,localhost"}});
    agent.configure(values(proxy.url().replace("proxy-password", "mistyped"))).await?;
    agent.install(fleet.join_values("proxied").await?).await?;
    eventually("the agent says what is wrong", || async {
        let readiness = agent.pod(0).readiness().await;
        ensure!(format!("{readiness:?}").contains("407 Proxy Authentication Required"), "{readiness:?}");
        Ok(())
    })
    .await?;
    assert!(!agent.pod(0).sidecar.log().contains("mistyped"));

    agent.install(values(proxy.url())).await?;
    agent.wait_until_ready().await?;
    kubectl_streams_and_suspension(fleet, "proxied").await?;
    assert!(proxy.connections() >= 2);
    Ok(())
}

#[tokio::test]
async fn direct_needs_no_tunnel_even_to_join() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let agent = &add(fleet, "near").await?.agent;
    let spec = json!({"transport": "direct", "direct": {"address": agent.first_addresses.envoy}});
    let metadata = json!({"name": "near"});
    fleet
        .hub_api
        .create(
            SPOKES,
            json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": metadata, "spec": spec}),
        )
        .await?;
    // Its proxy, the only route to the hub, refuses it.
    let wall = ForwardProxy::start(fleet.tunnels_address, Duration::ZERO)?;
    agent
        .configure(json!({"proxy": {"httpsProxy": wall.url().replace("proxy-password", "none"), "noProxy": ".svc"}}))
        .await?;
    fleet.join("near").await?;
    kubectl_streams_and_suspension(fleet, "near").await?;
    assert!(dials(fleet, "direct").await? > 0);
    assert!(!agent.pod(0).metrics().await?.contains("outcome=\"admitted\""), "the agent opened a tunnel");
    Ok(())
}

#[tokio::test]
async fn konnectivity_works_in_both_modes_with_the_hubs_own_port_as_its_server() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    add(fleet, "relayed").await?;
    fleet.join("relayed").await?;
    for mode in ["grpc", "httpConnect"] {
        let before = dials(fleet, "konnectivity").await?;
        let server = json!({"address": fleet.konnectivity_address, "mode": mode, "secretName": "client"});
        // Suspended meanwhile, so that no connection of the last transport is left to serve the checks.
        let spec = json!({"transport": "konnectivity", "konnectivity": server, "suspended": true});
        fleet.hub_api.patch(format!("{SPOKES}/relayed"), json!({"spec": spec})).await?;
        let version = fleet.client().token(fleet.alice());
        eventually("it is cut off", || async { version.get("/relayed/version").send().await?.status_message(503) })
            .await?;
        fleet.hub_api.patch(format!("{SPOKES}/relayed"), json!({"spec": {"suspended": false}})).await?;
        kubectl_streams_and_suspension(fleet, "relayed").await?;
        assert!(dials(fleet, "konnectivity").await? > before, "{mode}");
    }
    Ok(())
}

#[tokio::test]
async fn a_misconfigured_transport_gives_a_503_with_the_reason_and_no_other_is_used() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    add(fleet, "strict").await?;
    fleet.join("strict").await?;
    let (path, alice) = (format!("{SPOKES}/strict"), fleet.client().token(fleet.alice()));
    let server = json!({"address": fleet.konnectivity_address, "secretName": "absent"});
    for (spec, cause) in [
        (json!({"transport": "direct", "direct": {"address": "no port"}}), "spec.direct.address"),
        (json!({"transport": "konnectivity", "konnectivity": server}), "no Secret absent"),
    ] {
        fleet.hub_api.patch(&path, json!({"spec": spec})).await?;
        eventually("the gateway says why", || async {
            let message = alice.get("/strict/version").send().await?.status_message(503)?;
            ensure!(message.contains(cause), "{message}");
            Ok(())
        })
        .await?;
        fleet.wait_for_reason("strict", "Ready", "Invalid").await?;
    }
    fleet.hub_api.patch(&path, json!({"spec": {"transport": "builtin"}})).await?;
    fleet.wait_until_served("strict").await
}
