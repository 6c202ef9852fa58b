//! `GET /_fleet/streams`: the caller's own open streams, and those of others on the clusters that they may list.

use std::collections::BTreeSet;

use http::StatusCode;
use spokegate_api::streams::StreamList;
use spokegate_types::{audit_url::INNER_STREAMS, names::ClusterName};

use super::scope::Scope;
use crate::{clusters::GatewayError, inner_client::InnerClient, reply::error, spokes};

/// Where the caller gets other people's streams, if anywhere. Only a request for one of them by name is refused.
pub async fn scope_of_others(
    client: &InnerClient,
    caller: &str,
    user: Option<&str>,
    clusters: &BTreeSet<ClusterName>,
) -> Result<Option<Scope>, GatewayError> {
    if user == Some(caller) {
        return Ok(None);
    }
    match Scope::resolve(client, clusters).await {
        Err(refusal) if refusal.code == StatusCode::FORBIDDEN && user.is_none() => Ok(None),
        scope => scope.map(Some),
    }
}

/// The replicas send only what the caller may see, so that others' streams cannot crowd out their own.
pub async fn list(
    client: &InnerClient,
    caller: &str,
    user: Option<&str>,
    clusters: &BTreeSet<ClusterName>,
    others: Option<Scope>,
) -> Result<StreamList, GatewayError> {
    let mut list = match &others {
        Some(Scope::Clusters(names)) if clusters.is_empty() => of_all_replicas(client, user, names).await?,
        Some(_) => return of_all_replicas(client, user, clusters).await,
        None => StreamList::default(),
    };
    if user.is_none_or(|user| user == caller) {
        let mut own = of_all_replicas(client, Some(caller), clusters).await?;
        list.streams.retain(|stream| !stream.belongs_to(caller));
        list.streams.extend(own.streams.into_iter().filter(|stream| stream.belongs_to(caller)));
        list.streams.sort_by(|a, b| a.time.cmp(&b.time));
        own.incomplete.retain(|reason| !list.incomplete.contains(reason));
        list.incomplete.append(&mut own.incomplete);
    }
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
