//! What carries `/_fleet/`: who may call it, tickets and the inner listener (trust rule 13), and the list of clusters.

mod callers;
mod clusters;
mod gate;
mod lifecycle;
mod queries;
mod stand_in;
mod tickets;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use spokegate_tests::*;
use stand_in::StandIn;

const DOMAIN: &str = "gate.test";
const CONFIG_MAPS: &str = "/api/v1/namespaces/demo/configmaps";

/// The gate is off. `cluster1` and `twin` are one API server, and `waiting` never joins.
struct Fixture {
    fleet: Fleet,
    issuer: TokenIssuer,
    /// It has taken the place of the second replica's fleet API.
    stand_in: StandIn,
}

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let issuer = TokenIssuer::start()?;
        let login =
            json!({"issuer": issuer.authenticator["issuer"]["url"], "clientID": "gateway", "scopes": ["openid"]});
        let values = json!({
            "authentication": {"jwt": [issuer.authenticator], "login": [login], "cacheSeconds": 1},
            "userServer": {"domain": DOMAIN},
            "fleet": {"requestsPerCaller": 8, "streamsPerCaller": 4},
        });
        let builder = Fleet::builder().hub_replicas(2).workers(2).pass_through().record_api("cluster1");
        let fleet = builder.hub_values(values).start().await?;
        let api = fleet.cluster("cluster1").api.clone();
        api.bind(Some("demo"), "edit", "Group", "dev").await?;
        fleet.add_cluster_on("twin", &api).await?;
        fleet.join("twin").await?;
        let in_set = json!({"env": "prod", "cluster.open-cluster-management.io/clusterset": "blue"});
        label(&fleet, "cluster1", in_set).await?;
        label(&fleet, "waiting", json!({"env": "lab"})).await?;
        grant(&fleet.hub_api, "oidc:lister", "list", &[]).await?;
        Ok(Fixture { stand_in: StandIn::replace(&fleet.hub.pod(1))?, fleet, issuer })
    })
});

impl Fixture {
    /// `oidc:<name>`, of the group `dev`, at the replica with the real fleet API.
    fn user(&self, name: &str) -> Result<Client> {
        let token = self.issuer.sign("1", json!({"sub": name}))?;
        Ok(self.fleet.client().at(self.fleet.hub.pod(0).addresses.users).token(token))
    }

    fn at_stand_in(&self, client: Client) -> Client {
        client.at(self.fleet.hub.pod(1).addresses.users)
    }
}

/// Creates the Spoke if need be.
async fn label(fleet: &Fleet, spoke: &str, labels: Value) -> Result<Value> {
    let metadata = json!({"name": spoke, "labels": labels});
    fleet.hub_api.apply(json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": metadata})).await
}

/// Gives a user a verb on these Spokes, or on all. Returns the binding's path.
async fn grant(hub: &ApiServer, user: &str, verb: &str, spokes: &[&str]) -> Result<String> {
    let name = format!("{verb}-for-{}", user.replace(':', "-"));
    let rules =
        json!([{"apiGroups": ["spokegate.io"], "resources": ["spokes"], "resourceNames": spokes, "verbs": [verb]}]);
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules});
    hub.apply(role).await?;
    hub.bind(None, &name, "User", user).await
}

fn names(list: &Value) -> Vec<&str> {
    list["clusters"].as_array().into_iter().flatten().filter_map(|cluster| cluster["name"].as_str()).collect()
}

/// Waits for `count` records of a replica's audit log with this `Audit-ID`.
async fn audited(pod: &Pod, id: &str, count: usize) -> Result<Vec<Value>> {
    let read = || async {
        let log = pod.envoy.stdout();
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let mut records = lines.map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        records.retain(|record| record["auditID"] == id);
        ensure!(records.len() == count, "{records:?}");
        Ok(records)
    };
    eventually(&format!("the hub audits {id}"), read).await
}
