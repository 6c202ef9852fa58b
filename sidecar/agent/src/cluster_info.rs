//! Reads from the agent's API server the cluster's UID, version, capabilities and ServiceAccount signing keys.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::Namespace,
};
use kube::{Api, Client, api::PostParams};
use spokegate_api::{AgentInfo, ClusterUid, Jwks, ReportedPassThrough, SigningKey};
use spokegate_k8s::SyncState;
use spokegate_supervisor::{Backoff, publish, sleep, spawn};
use spokegate_types::config::{Capability, PassThrough};
use tokio::{sync::watch, time::timeout};

use crate::api_server_probe::USER_AGENT;

const JWKS_PATH: &str = "/openid/v1/jwks";
const SCOPES_EXTRA: &str = "scopes.authorization.openshift.io";
/// An added or removed signing key takes effect within this time.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
/// Without pass-through, keys are reported only so that no other cluster can claim them.
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(600);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub type InfoReceiver = watch::Receiver<SyncState<Arc<AgentInfo>>>;

/// Synced once the cluster's UID is read. Other failed reads are retried, and keep their last good value.
pub fn watch_cluster_info(client: Client, allowed: PassThrough, has_join_token: bool) -> InfoReceiver {
    let (sender, receiver) = watch::channel(SyncState::Pending);
    spawn("cluster info", async move {
        let mut backoff = Backoff::for_api_server();
        let uid = loop {
            let reason = match with_timeout(cluster_uid(&client)).await {
                Ok(uid) => break uid,
                Err(reason) => reason,
            };
            publish(&sender, SyncState::Failed(format!("cannot read the namespace kube-system: {reason:#}")));
            backoff.wait().await;
        };
        let interval = if allowed.allows_any() { POLL_INTERVAL } else { SLOW_POLL_INTERVAL };
        let mut backoff = Backoff::new(Duration::from_secs(1), interval / 2);
        let (mut has_scopes, mut keys, mut version) = (None, None, None);
        loop {
            if has_scopes.is_none() {
                let probed = with_timeout(enforces_scopes(&client)).await;
                has_scopes =
                    probed.inspect_err(|reason| tracing::warn!("cannot probe for token scopes: {reason:#}")).ok();
            }
            let read = with_timeout(kubernetes_version(&client)).await;
            version = read.ok().or(version);
            let mut problem = None;
            match with_timeout(signing_keys(&client)).await {
                Ok(read) => keys = Some(read),
                Err(reason) => problem = Some(format!("the agent cannot read {JWKS_PATH}: {reason:#}")),
            }
            problem.iter().for_each(|problem| tracing::warn!("{problem}"));
            let is_complete = has_scopes.is_some() && problem.is_none();

            let pass_through = Some(ReportedPassThrough {
                service_accounts: allowed.service_accounts.clone(),
                all: allowed.all,
                keys: keys.clone().unwrap_or_default(),
                keys_unread: keys.is_none(),
                problem: problem.filter(|_| keys.is_none()),
            });
            let mut capabilities = vec![Capability::BuiltInNames, Capability::AccessGroups, Capability::Compression];
            capabilities.extend(has_join_token.then_some(Capability::JoinToken));
            capabilities.extend((has_scopes == Some(true)).then_some(Capability::TokenScopes));
            let info = AgentInfo::new(uid.clone(), &capabilities, pass_through);
            let info = AgentInfo { kubernetes_version: version.clone(), ..info }.sanitized();
            publish(&sender, SyncState::Synced(Arc::new(info)));
            if is_complete {
                backoff.reset();
                sleep(interval).await;
            } else {
                backoff.wait().await;
            }
        }
    });
    receiver
}

async fn with_timeout<T>(call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(CALL_TIMEOUT, call).await.context("the API server does not answer")?
}

async fn cluster_uid(client: &Client) -> anyhow::Result<ClusterUid> {
    let namespace = Api::<Namespace>::all(client.clone()).get_metadata("kube-system").await?;
    Ok(namespace.metadata.uid.unwrap_or_default().parse()?)
}

async fn kubernetes_version(client: &Client) -> anyhow::Result<String> {
    let request = http::Request::get("/version").header(http::header::USER_AGENT, USER_AGENT).body(Vec::new())?;
    let info: serde_json::Value = client.request(request).await?;
    Ok(info["gitVersion"].as_str().context("it has no gitVersion")?.into())
}

async fn signing_keys(client: &Client) -> anyhow::Result<BTreeSet<SigningKey>> {
    let text = client.request_text(http::Request::get(JWKS_PATH).body(Vec::new())?).await?;
    Ok(serde_json::from_str::<Jwks>(&text).context("it is no JWKS")?.keys.into_iter().collect())
}

/// Every authenticated user may create a SelfSubjectAccessReview, and the scope `user:info` does not cover that.
async fn enforces_scopes(client: &Client) -> anyhow::Result<bool> {
    let reviews = Api::<SubjectAccessReview>::all(client.clone());
    let review = async |scope: Option<&str>| {
        let spec = SubjectAccessReviewSpec {
            user: Some("spokegate:scope-probe".into()),
            groups: Some(vec!["system:authenticated".into()]),
            extra: scope.map(|scope| [(SCOPES_EXTRA.into(), vec![scope.into()])].into()),
            resource_attributes: Some(ResourceAttributes {
                verb: Some("create".into()),
                group: Some("authorization.k8s.io".into()),
                resource: Some("selfsubjectaccessreviews".into()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let response =
            reviews.create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() }).await?;
        response.status.context("the SubjectAccessReview has no status")
    };
    // An explicit denial, so that an authorizer which merely failed is not mistaken for one that enforces scopes.
    Ok(review(Some("user:info")).await?.denied == Some(true) && review(None).await?.allowed)
}
