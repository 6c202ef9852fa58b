//! The identity that the managed cluster sees, for each kind of token.

mod act_as;
mod credentials;
mod distributions;
mod gate;
mod hub_failures;
mod mapping;
mod open_streams;
mod propagation;
mod webhook;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;
use webhook::{Webhook, token_of};

const CACHE_SECONDS: u64 = 2;

/// A hub that accepts every token of [`token_of`].
struct Fixture {
    fleet: Fleet,
    webhook: Webhook,
}

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let hub_ca = json!({"kind": "ConfigMap", "namespace": "kube-system", "name": "extension-apiserver-authentication", "key": "client-ca-file"});
        Fixture::start(Fleet::builder().record_api("cluster1").hub_values(json!({"clientCA": {"sources": [hub_ca]}})))
            .await
    })
});

impl Fixture {
    async fn start(builder: Builder) -> Result<Self> {
        let webhook = Webhook::start()?;
        let builder = builder
            .pass_through()
            .api_flags("hub", &webhook.flags)
            .hub_values(json!({"authentication": {"cacheSeconds": CACHE_SECONDS}}))
            .agent_values(json!({"cacheSeconds": CACHE_SECONDS}));
        let fleet = builder.start().await?;
        if fleet.hub.values()["gate"]["enabled"] != true {
            fleet.passing_token("cluster1", "default", "first").await?;
        }
        Ok(Self { fleet, webhook })
    }

    fn client_of(&self, user: &Value) -> Client {
        self.fleet.client().token(token_of(user))
    }

    /// Whether `text` reached the API server of `cluster1` in any header.
    fn was_forwarded(&self, text: &str) -> bool {
        self.fleet.cluster("cluster1").recorder.as_ref().expect("it is recorded").saw(text)
    }
}

/// Gives a user a ClusterRole of their own with these rules.
async fn grant(api: &ApiServer, user: &str, rules: Value) -> Result<String> {
    let name = format!("for-{}", user.replace(':', "-"));
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules});
    api.apply(role).await?;
    api.bind(None, &name, "User", user).await
}

/// The entry of the API server's audit log for the request of this `Audit-ID`.
async fn audited(api: &ApiServer, id: &str) -> Result<Value> {
    let find = || async { api.audit_events().into_iter().find(|event| event["auditID"] == id).context("not yet") };
    eventually(&format!("{} audits {id}", api.name), find).await
}
