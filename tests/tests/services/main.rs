//! Exposed Services and agent identifiers, on one fleet. Each test has a key of the allowlist to itself.

mod access;
mod allowlist;
mod connections;
mod identifiers;
mod large_lists;
mod resolution;
mod traffic;
mod web;

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Authority, Client, Credential, Fleet, HttpResponse, Recorder, SharedFleet, eventually};

const ALLOWLIST: &str = "/api/v1/namespaces/spokegate/configmaps/cluster-proxy-exposed-services";

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| Box::pin(Fixture::start()));

/// One managed API server with three agents: `cluster1` allows much, `strict` narrows, and `stock`
/// has the chart's defaults. alice has `edit` in the namespace `demo`, and bob has nothing.
struct Fixture {
    fleet: Fleet,
    konnectivity_client: Credential,
}

impl Deref for Fixture {
    type Target = Fleet;
    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl Fixture {
    async fn start() -> Result<Self> {
        let token = json!({"serviceAccount": "reader", "services": ["demo/wants-token"], "audiences": ["metrics"]});
        let generous = json!({
            "allowedRawDestinations": ["localhost"],
            "services": {"tokens": [token], "extraCAs": [{"kind": "ConfigMap", "name": "extra-ca"}]},
        });
        let strict =
            json!({"enableKubeApiProxy": false, "services": {"deny": ["demo/denied"], "loosestAccess": "rbac"}});
        let builder = Fleet::builder()
            .pass_through()
            .user("hub", "bob", &[])
            .hub_values(json!({"konnectivity": {"enabled": true, "clientCASecret": "konnectivity-clients"}}))
            .agent_values_for("cluster1", generous)
            .agent_values_for("strict", strict)
            .agent_values_for("stock", json!({"allowExternalName": false}));
        let fleet = builder.start_api_servers().await?;

        let clients = Authority::new("konnectivity clients")?;
        let secret = json!({"metadata": {"name": "konnectivity-clients"}, "stringData": {"ca.crt": clients.pem}});
        fleet.hub_api.create("/api/v1/namespaces/spokegate/secrets", secret).await?;
        fleet.expose("").await?;
        fleet.install_hub().await?;
        for name in ["strict", "stock"] {
            fleet.add_cluster_on(name, &fleet.cluster("cluster1").api).await?;
        }
        // The API server's keys belong to the Spoke that reports them first.
        fleet.join("cluster1").await?;
        tokio::try_join!(fleet.join("strict"), fleet.join("stock"))?;
        Ok(Self { konnectivity_client: clients.client("controller", &[])?, fleet })
    }

    fn as_user(&self, user: &str) -> Client {
        self.client().token(self.hub_api.token(user))
    }

    /// Sets one key of the allowlist, and leaves the others alone.
    async fn list(&self, key: &str, yaml: impl Into<Value>) -> Result<()> {
        self.hub_api.patch(ALLOWLIST, json!({"data": {key: yaml.into()}})).await.map(drop)
    }

    /// Lists the Service `name` of `demo`, with further fields of its entry.
    async fn list_service(&self, name: &str, mut fields: Value) -> Result<()> {
        (fields["namespace"], fields["service"]) = (json!("demo"), json!(name));
        self.list(name, json!([fields]).to_string()).await
    }

    async fn create_service(&self, name: &str, port: u16) -> Result<()> {
        self.cluster("cluster1").api.external_service("demo", name, port).await.map(drop)
    }

    /// A new exposed Service, and its URL on `cluster1`, once alice gets `/ready` from it.
    async fn recorder(&self, name: &str, fields: Value) -> Result<(Recorder, String)> {
        let (recorder, url) = (Recorder::http()?, url("cluster1", &format!("http:{name}")));
        self.create_service(name, recorder.port()).await?;
        self.list_service(name, fields).await?;
        self.until_served(&format!("{url}/ready")).await?;
        Ok((recorder, url))
    }

    async fn until_served(&self, url: &str) -> Result<HttpResponse> {
        let alice = self.as_user("alice");
        eventually(&format!("{url} is served"), || async {
            let answer = alice.get(url).send().await?;
            answer.success()?;
            Ok(answer)
        })
        .await
    }

    /// Waits until alice gets a `Status` with this code, whose message holds `cause`.
    async fn until_refused(&self, url: &str, code: u16, cause: &str) -> Result<()> {
        let alice = self.as_user("alice");
        eventually(&format!("{url} is refused with {code} and {cause:?}"), || async {
            let message = alice.get(url).send().await?.status_message(code)?;
            ensure!(message.contains(cause), "{message}");
            Ok(())
        })
        .await
    }

    /// Waits until a condition of a hub object has this reason, and returns its message.
    async fn until_condition(&self, path: &str, kind: &str, reason: &str) -> Result<String> {
        eventually(&format!("{path} has {kind} {reason}"), || async {
            let status = self.hub_api.get(path).await?["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let found = conditions.find(|condition| condition["type"] == kind && condition["reason"] == reason);
            Ok(found.with_context(|| status.to_string())?["message"].as_str().unwrap_or_default().into())
        })
        .await
    }
}

/// Of a Service in `demo`, spelled `[scheme:]name[:port]`.
fn url(cluster: &str, service: &str) -> String {
    format!("/{cluster}/api/v1/namespaces/demo/services/{service}/proxy-service")
}
