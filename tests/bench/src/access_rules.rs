//! What policies, approved requests and Locks cost a request. Two equal fleets take short turns, and one has them.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use spokegate_tests::{Builder, Fleet, SPOKES, Task, TokenIssuer, eventually, usage};

use crate::{
    backend, load,
    route::{Endpoint, SERVICE},
};

const TURN: Duration = Duration::from_secs(1);
const CONCURRENT_WRITES: usize = 8;

pub struct Fleets {
    /// Without the rules, and with them.
    sides: [Side; 2],
    _servers: (Task, TokenIssuer),
}

pub struct Side {
    pub fleet: Fleet,
    pub service: Endpoint,
    pub proxies: Vec<u32>,
}

impl Fleets {
    /// With `count` of each kind. The measured caller has one standing policy and one approved request.
    pub async fn start(count: usize, workers: usize) -> Result<Self> {
        let (issuer, (service, address)) = (TokenIssuer::start()?, backend::start((Ipv4Addr::LOCALHOST, 0).into())?);
        let side = |name| Side::start(Fleet::builder(), name, &issuer, address.port(), workers);
        let (without, with) = tokio::try_join!(side("bench-without-rules"), side("bench-with-rules"))?;
        let fleet = &with.fleet;
        let add = |number| add_rules(fleet, &issuer, number);
        stream::iter(0..count).map(add).buffer_unordered(CONCURRENT_WRITES).try_collect::<()>().await?;
        let standing = json!({"subjects": {"groups": ["dev"]}, "allClusters": true, "standing": true});
        fleet.hub_api.apply(object("AccessPolicy", "standing", standing)).await?;

        let caller = fleet.client().token(token(&issuer, 0)?);
        let both_hold = || async {
            let check = caller.get("/_fleet/access/check?cluster=cluster1").send().await?.ok()?;
            let granted = check["policies"].as_array().into_iter().flatten().filter(|it| it["granted"] == true);
            ensure!(granted.count() == 2, "{check}");
            Ok(())
        };
        eventually("the caller's policies hold", both_hold).await?;
        let fleets = Self { sides: [without, with], _servers: (service, issuer) };
        fleets.round(2).await?;
        Ok(fleets)
    }

    /// How much more CPU the proxies use for a request with the rules, in percent.
    pub async fn round(&self, turns: usize) -> Result<f64> {
        let mut totals = [(0.0, 0.0); 2];
        // Each goes first in every other turn.
        for at in (0..turns).flat_map(|turn| [turn % 2, 1 - turn % 2]) {
            let Side { fleet, service, proxies } = &self.sides[at];
            let before = usage::cpu_seconds(proxies)?;
            totals[at].1 += load::run(fleet, service, "/bytes/1024", TURN).await?.requests;
            totals[at].0 += usage::cpu_seconds(proxies)? - before;
        }
        let [without, with] = totals.map(|(seconds, requests)| seconds * 1e6 / requests);
        eprintln!("A request takes {without:.1} µs without rules, and {with:.1} µs with them.");
        Ok(100.0 * (with / without - 1.0))
    }
}

impl Side {
    pub async fn start(builder: Builder, name: &str, issuer: &TokenIssuer, port: u16, workers: usize) -> Result<Self> {
        let values = json!({"authentication": {"jwt": [issuer.authenticator]}});
        let fleet = builder.name(name).workers(workers).hub_values(values).start().await?;
        let cluster = fleet.cluster("cluster1");
        cluster.api.external_service("demo", "bench", port).await?;
        cluster.api.bind(Some("demo"), "edit", "Group", "dev").await?;
        fleet.expose("- {namespace: demo, service: bench, protocol: http, access: rbac}").await?;
        fleet.hub_api.patch(format!("{SPOKES}/cluster1"), json!({"metadata": {"labels": {"env": "prod"}}})).await?;
        let gateway = Endpoint::tls(fleet.client(), fleet.users_address, &token(issuer, 0)?);
        let service = gateway.with_prefix("/cluster1").with_prefix(SERVICE);
        eventually("the Service responds", || service.length_of("/bytes/1")).await?;
        let (hub, agent) = (fleet.hub.pod(0), cluster.agent.pod(0));
        Ok(Self { proxies: usage::pids([&hub.envoy, &hub.sidecar, &agent.envoy, &agent.sidecar])?, fleet, service })
    }
}

impl Drop for Side {
    /// The audit log has grown by a line for every request.
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.fleet.logs().join("hub-0-envoy.out"));
    }
}

fn token(issuer: &TokenIssuer, number: usize) -> Result<String> {
    issuer.sign("1", json!({"sub": format!("caller-{number}"), "groups": ["dev", format!("team-{number}")]}))
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "spokegate.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A policy, an approved request for it, and a Lock.
async fn add_rules(fleet: &Fleet, issuer: &TokenIssuer, number: usize) -> Result<()> {
    let (name, selector) = (format!("team-{number}"), json!({"matchLabels": {"env": "prod"}}));
    let terms = json!({"maxDuration": "4h", "approvals": 0});
    let policy = json!({"subjects": {"groups": [name]}, "clusterSelector": selector, "request": terms});
    fleet.hub_api.apply(object("AccessPolicy", &name, policy)).await?;
    let lock = json!({"users": [format!("oidc:former-{number}")], "groups": [format!("former-{number}")]});
    fleet.hub_api.apply(object("Lock", &name, lock)).await?;

    let (caller, body) = (fleet.client().token(token(issuer, number)?), json!({"policy": name, "reason": "benchmark"}));
    let request = || async { caller.post("/_fleet/access/requests").json(&body).send().await?.ok() };
    let made = eventually("a request is made", request).await?;
    ensure!(made["state"] == "Approved", "{made}");
    Ok(())
}
