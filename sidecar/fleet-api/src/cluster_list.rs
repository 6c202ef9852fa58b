//! `GET /_fleet/clusters`: the clusters that the gate lets the caller reach.

use http::Response;
use spokegate_api::fleet_api::ClusterList;

use crate::{
    clusters::{Body, GatewayError},
    inner_client::InnerClient,
    reply,
    spokes::{self, Labels, Selection},
};

pub async fn respond(client: &InnerClient, user: String, query: &str) -> Result<Response<Body>, GatewayError> {
    let selector = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "labelSelector");
    let selection = match selector.filter(|(_, selector)| !selector.trim().is_empty()) {
        Some((_, selector)) => Selection::by_labels(&selector)?,
        None => Selection::All,
    };
    let selected = spokes::select(client, &selection, Labels::Wanted).await?;
    let clusters = selected.spokes.into_iter().map(|spoke| spoke.summary).collect();
    Ok(reply::json(&ClusterList { user, clusters }))
}
