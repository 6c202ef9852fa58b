//! `GET /_fleet/streams`: the caller's own open streams, and those of others on the clusters that they may list.

use std::collections::BTreeSet;

use http::StatusCode;
use spokegate_api::streams::StreamList;
use spokegate_types::{audit_url::INNER_STREAMS, names::ClusterName};

use super::scope::{self, Scope};
use crate::{clusters::GatewayError, inner_client::InnerClient, reply::error, spokes};

pub async fn list(
    client: &InnerClient,
    caller: &str,
    user: Option<&str>,
    clusters: &BTreeSet<ClusterName>,
) -> Result<StreamList, GatewayError> {
    // Whether a request for someone else's is refused must not depend on what they have open.
    if user.is_some_and(|user| user != caller) {
        Scope::resolve(client, clusters).await?;
    }
    let mut list = of_all_replicas(client, user, clusters).await?;
    let has_only_own = user == Some(caller) && list.streams.iter().all(|stream| stream.belongs_to(caller));
    if has_only_own || scope::refusal(client, "").await?.is_none() {
        return Ok(list);
    }
    let others = list.streams.iter().filter(|stream| !stream.belongs_to(caller));
    let allowed = scope::allowed(client, others.filter_map(|stream| stream.cluster.parse().ok()).collect()).await?;
    list.streams.retain(|stream| stream.belongs_to(caller) || allowed.contains(stream.cluster.as_str()));
    Ok(StreamList { narrowed: user != Some(caller), ..list })
}

async fn of_all_replicas(
    client: &InnerClient,
    user: Option<&str>,
    clusters: &BTreeSet<ClusterName>,
) -> Result<StreamList, GatewayError> {
    let names = Vec::from_iter(clusters.iter().map(ClusterName::as_str)).join(",");
    let pairs = user.map(|user| ("user", user)).into_iter().chain((!names.is_empty()).then_some(("clusters", &*names)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    let failed =
        || error(StatusCode::SERVICE_UNAVAILABLE, "this replica of the gateway cannot list streams; try again");
    let json = spokes::ask(client, &format!("{INNER_STREAMS}?{query}")).await.map_err(|_| failed())?;
    serde_json::from_slice(&json).map_err(|_| failed())
}
