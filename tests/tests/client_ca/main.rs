//! Trust between callers and the gateway: the merged client CA, and the serving certificate.

mod certificates;
mod chains;
mod differential;
mod openssl;
mod revocation;
mod serving;
mod sources;

use std::time::Duration;

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use spokegate_tests::*;
use tokio::sync::{Mutex, MutexGuard};

const NAMESPACE: &str = "spokegate";
const MERGED: &str = "spokegate-merged-client-ca";
/// The deadline for any change of a source to take effect.
const PROPAGATION_DEADLINE: Duration = Duration::from_secs(5);

static FLEET: SharedFleet = SharedFleet::new(|| {
    let hub_own = json!({
        "kind": "ConfigMap",
        "namespace": "kube-system",
        "name": "extension-apiserver-authentication",
        "key": "client-ca-file",
    });
    let sources = json!([hub_own, {"kind": "Secret", "name": "comes-later"}]);
    Fleet::builder().hub_replicas(2).hub_values(json!({"clientCA": {"sources": sources}}))
});

/// Runs the tests serially, since they all change one bundle.
async fn fleet() -> Result<(&'static Fleet, MutexGuard<'static, ()>)> {
    static SERIAL: Mutex<()> = Mutex::const_new(());
    let serial = SERIAL.lock().await;
    Ok((FLEET.get().await?, serial))
}

fn path(kind: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/{}s/{name}", kind.to_lowercase())
}

fn object(kind: &str, name: &str, pairs: &[(&str, &[u8])]) -> Value {
    let data: Value = pairs.iter().map(|(key, bytes)| (*key, STANDARD.encode(bytes))).collect();
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}});
    object[if kind == "Secret" { "data" } else { "binaryData" }] = data;
    object
}

/// Creates or replaces a labelled source.
async fn label(fleet: &Fleet, kind: &str, name: &str, key: &str, text: impl AsRef<[u8]>) -> Result<()> {
    let mut source = object(kind, name, &[(key, text.as_ref())]);
    source["metadata"]["labels"] = json!({"spokegate.io/client-ca": "true"});
    fleet.hub_api.apply(source).await.map(drop)
}

async fn merged(fleet: &Fleet) -> Result<String> {
    fleet.hub_api.secret_text(path("Secret", MERGED), "tls.crt").await
}

/// A client for each replica.
fn replicas(fleet: &Fleet, credential: &Credential) -> Vec<Client> {
    fleet.hub.pods().iter().map(|pod| fleet.client().at(pod.addresses.users).certificate(credential)).collect()
}

/// Waits until every replica returns that status to a new connection with this certificate.
async fn wait_for_status_on_all(fleet: &Fleet, credential: &Credential, status: u16) -> Result<()> {
    let check = || async {
        for client in replicas(fleet, credential) {
            let answer = client.get("/cluster1/version").send().await?;
            ensure!(answer.status == status, "{answer:?}");
        }
        Ok(())
    };
    eventually_within(PROPAGATION_DEADLINE, &format!("every replica answers {status}"), check).await
}

/// Waits for the refusal of a caller who keeps one connection open, and returns its message.
async fn refusal_on(client: &Client, connection: Connection, limit: Duration) -> Result<String> {
    let connection = Mutex::new(connection);
    let check =
        || async { client.get("/cluster1/version").send_on(&mut *connection.lock().await).await?.status_message(401) };
    eventually_within(limit, "the open connection is refused", check).await
}

/// Waits for the audit record of a 401 that names this subject.
async fn refusal_is_audited(fleet: &Fleet, subject: &str, cause: &str) -> Result<()> {
    let is_it = |record: Value| {
        let has_cause = record["refusal"].as_str().is_some_and(|refusal| refusal.contains(cause));
        record["refusedCertificate"] == subject && record["status"] == 401 && record["user"].is_null() && has_cause
    };
    eventually("the audit log has the subject", || async {
        let log: String = fleet.hub.pods().iter().map(|pod| pod.envoy.stdout()).collect();
        ensure!(log.lines().filter_map(|line| serde_json::from_str(line).ok()).any(is_it), "no such record");
        Ok(())
    })
    .await
}

/// A connection that has been served once.
async fn served_connection(client: &Client, status: u16) -> Result<Connection> {
    let mut connection = client.connect().await?;
    let answer = client.get("/cluster1/version").send_on(&mut connection).await?;
    ensure!(answer.status == status, "{answer:?}");
    Ok(connection)
}

/// An API server before 1.32 gives a certificate no credential id. `sample` is a user that it has authenticated by one.
fn with_extras_of(sample: &serde_json::Value, mut user: serde_json::Value) -> serde_json::Value {
    const ID: &str = "authentication.kubernetes.io/credential-id";
    if let Some(extra) = user["extra"].as_object_mut().filter(|_| sample["extra"][ID].is_null()) {
        extra.remove(ID);
    }
    user
}
