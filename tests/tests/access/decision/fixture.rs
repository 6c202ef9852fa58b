//! A fleet with every kind of credential, and what the tests do on it.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;
use tokio::io::AsyncReadExt;

pub const POLICIES: &str = "/apis/spokegate.io/v1alpha1/accesspolicies";
pub const LOCKS: &str = "/apis/spokegate.io/v1alpha1/locks";
const POD: &str = "/api/v1/namespaces/demo/pods/shell";

/// `cluster1` has the label `env=prod`. `twin` has `env=lab`, and the same API server. The gate is off.
pub struct Fixture {
    pub fleet: Fleet,
    pub issuer: TokenIssuer,
    /// Of callers, and of both ends of the konnectivity port.
    pub authority: Authority,
}

pub static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let (issuer, authority) = (TokenIssuer::start()?, Authority::new("callers")?);
        let values = json!({
            "authentication": {"jwt": [issuer.authenticator]},
            "konnectivity": {"enabled": true, "clientCASecret": "konnectivity", "servingSecret": "konnectivity"},
        });
        let builder = Fleet::builder().hub_replicas(2).workers(2).pass_through().record_api("cluster1");
        let builder = builder.user("hub", "smuggler", &["spokegate:access:any"]).user("hub", "bob", &["dev"]);
        let fleet = builder.hub_values(values).start_api_servers().await?;
        let leaf = authority.server(&["127.0.0.1"])?;
        let data = json!({"ca.crt": authority.pem, "tls.crt": leaf.chain_pem, "tls.key": leaf.key_pem});
        let metadata = json!({"name": "konnectivity", "namespace": fleet.hub.namespace});
        fleet
            .hub_api
            .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
            .await?;
        fleet.trust_callers_of(&authority).await?;
        fleet.install_hub().await?;
        let api = serve_streams(&fleet).await?;
        fleet.add_cluster_on("twin", &api).await?;
        for (name, env) in [("cluster1", "prod"), ("twin", "lab")] {
            fleet.join(name).await?;
            fleet.hub_api.patch(format!("{SPOKES}/{name}"), json!({"metadata": {"labels": {"env": env}}})).await?;
        }
        Ok(Fixture { fleet, issuer, authority })
    })
});

impl Fixture {
    /// `oidc:<name>`.
    pub fn user(&self, name: &str, groups: &[&str]) -> Result<Client> {
        Ok(self.fleet.client().token(self.issuer.sign("1", json!({"sub": name, "groups": groups}))?))
    }
}

/// Lets everyone open [`Open`] streams on `cluster1`.
pub async fn serve_streams(fleet: &Fleet) -> Result<std::sync::Arc<ApiServer>> {
    let cluster = fleet.cluster("cluster1");
    cluster.recorder.as_ref().context("not recorded")?.echo(POD);
    cluster.api.bind(Some("demo"), "view", "Group", "system:authenticated").await?;
    Ok(cluster.api.clone())
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "spokegate.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A policy with no role, on every cluster, whose requests need only a reason.
pub fn on_request(name: &str, user: &str) -> Value {
    let terms = json!({"maxDuration": "1h", "approvals": 0});
    object("AccessPolicy", name, json!({"subjects": {"users": [user]}, "allClusters": true, "request": terms}))
}

/// Returns the name of the request.
pub async fn request_access(client: &Client, policy: &str, duration: &str) -> Result<String> {
    let body = json!({"policy": policy, "duration": duration, "reason": "INC-42 \"now\""});
    let send = || async { client.post("/_fleet/access/requests").json(&body).send().await?.ok() };
    Ok(eventually("the request is made", send).await?["name"].as_str().context("it has no name")?.into())
}

/// Waits until `check` gives `expected` at each replica, often enough in a row to have met each worker.
pub async fn everywhere<T: PartialEq<E> + Debug, E: Debug>(
    fleet: &Fleet,
    client: &Client,
    expected: E,
    check: impl AsyncFn(&Client) -> Result<T>,
) -> Result<()> {
    let all = || async {
        for pod in fleet.hub.pods().iter().flat_map(|pod| [pod; 4]) {
            let seen = check(&client.at(pod.addresses.users)).await?;
            ensure!(seen == expected, "{} gives {seen:?}", pod.name);
        }
        Ok(())
    };
    eventually(&format!("each replica gives {expected:?}"), all).await
}

pub async fn status(client: &Client, target: &str) -> Result<u16> {
    Ok(client.get(target).send().await?.status)
}

/// The policies whose groups the cluster sees, separated by commas.
pub async fn policies_on(client: &Client, cluster: &str) -> Result<String> {
    let user = client.whoami(&format!("/{cluster}")).send().await?.user()?;
    let groups = user["groups"].as_array().context("no groups")?;
    Ok(Vec::from_iter(groups.iter().filter_map(|it| it.as_str()?.strip_prefix("spokegate:access:"))).join(","))
}

/// The names in `/_fleet/clusters`, separated by commas.
pub async fn listed(client: &Client) -> Result<String> {
    let list = client.get("/_fleet/clusters").send().await?.ok()?;
    Ok(Vec::from_iter(list["clusters"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str())).join(","))
}

/// Waits for the record with which a replica ends a request of this `Audit-ID`.
pub async fn audited(fleet: &Fleet, id: &str) -> Result<Value> {
    let find = || async {
        let log: String = fleet.hub.pods().iter().map(|pod| pod.envoy.stdout()).collect();
        let mut records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        records.find(|record| record["auditID"] == id && record["stage"] == "end").context("no such record")
    };
    eventually(&format!("the hub audits {id}"), find).await
}

/// A watch on each replica, and on `cluster1` an exec too.
pub struct Open {
    /// Their `Audit-ID`, and the name of the ConfigMap that they watch.
    pub id: String,
    watches: Vec<Streaming>,
    execs: Vec<Upgraded>,
}

impl Open {
    pub async fn of(fleet: &Fleet, client: &Client, cluster: &str) -> Result<Self> {
        let mut open = Self { id: format!("n{}", rand::random::<u64>()), watches: Vec::new(), execs: Vec::new() };
        let target =
            format!("/{cluster}/api/v1/namespaces/demo/configmaps?watch=1&fieldSelector=metadata.name={}", open.id);
        for pod in fleet.hub.pods() {
            let client = client.at(pod.addresses.users);
            let watch = || async {
                let watch = client.http2().get(&target).header("audit-id", &open.id).stream().await?;
                ensure!(watch.status == 200, "{:?}", watch.collect().await?);
                Ok(watch)
            };
            let watch = eventually("a watch opens", watch).await?;
            open.watches.push(watch);
            if cluster == "cluster1" {
                let exec = client.post(format!("/cluster1{POD}/exec")).header("audit-id", &open.id);
                open.execs.push(exec.upgrade("SPDY/3.1").await?);
            }
        }
        Ok(open)
    }

    pub async fn are_live(&mut self, fleet: &Fleet) -> Result<()> {
        let metadata =
            json!({"name": self.id, "namespace": "demo", "labels": {"at": rand::random::<u32>().to_string()}});
        let changed = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        fleet.cluster("cluster1").api.apply(changed).await?;
        for watch in &mut self.watches {
            watch.next_json().await?;
        }
        for exec in &mut self.execs {
            echoes(exec).await?;
        }
        Ok(())
    }

    /// Returns the reason in the audit record.
    pub async fn end(self, fleet: &Fleet) -> Result<String> {
        for mut exec in self.execs {
            with_timeout("an exec ends", exec.read_to_end(&mut Vec::new())).await.map(drop)?;
        }
        for watch in self.watches {
            ensure!(with_timeout("a watch ends", watch.collect()).await?.is_err(), "a watch that was cut looks whole");
        }
        Ok(audited(fleet, &self.id).await?["ended"].as_str().context("the record gives no reason")?.into())
    }
}
