//! The clusters of one request, as a query sees them: selected by the URL, and called through the inner listener.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri, uri::PathAndQuery};
use http_body_util::BodyExt;
use spokegate_api::fleet_api::OFFLINE;
use spokegate_types::{fleet_caller::FleetCaller, names::ClusterName, status_reason::MESSAGE_PREFIX};

use crate::{
    clusters::{Body, BoxError, Cluster, Clusters, GatewayError},
    fan_out::Share,
    inner_client::InnerClient,
    reply::{self, error},
    spokes::{self, Labels, Selection},
};

/// Far more than a `Status` of the gateway's has.
const MAX_STATUS_BYTES: usize = 16 * 1024;

#[derive(Clone)]
pub struct Gateway(Arc<OpenRequest>);

struct OpenRequest {
    client: InnerClient,
    selection: Selection,
    caller: FleetCaller,
    share: Share,
    /// Whether the caller may see the causes of outages, as of the last list.
    details: AtomicBool,
}

impl Gateway {
    pub fn new(client: InnerClient, selection: Selection, caller: FleetCaller, share: Share) -> Self {
        Self(Arc::new(OpenRequest { client, selection, caller, share, details: AtomicBool::new(false) }))
    }
}

impl Clusters for Gateway {
    fn caller_digest(&self) -> [u8; 32] {
        self.0.caller.digest
    }

    fn user_digest(&self) -> [u8; 32] {
        digest(&SHA256, self.0.caller.user.as_bytes()).as_ref().try_into().expect("SHA-256 has 32 bytes")
    }

    fn selection(&self) -> String {
        self.0.selection.to_string()
    }

    /// A name of `/only/` is always in it. If the gate forbids that one, so does the request to it, which is audited.
    async fn list(&self) -> Result<Vec<Cluster>, GatewayError> {
        let selected = spokes::select(&self.0.client, &self.0.selection, Labels::IfNeeded).await?;
        self.0.details.store(selected.details, Ordering::Relaxed);
        let listed = selected.spokes.into_iter().map(|spoke| (spoke.summary.name, spoke.unavailable));
        let unregistered = selected.unregistered.into_iter().map(|name| (name, Some("not registered".into())));
        let all = listed.chain(unregistered).chain(selected.forbidden.into_iter().map(|name| (name, None)));
        let mut clusters: Vec<_> = all.map(|(name, unavailable)| Cluster { name, unavailable }).collect();
        clusters.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(clusters)
    }

    async fn send(&self, cluster: &ClusterName, mut request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
        let url = request.uri().path_and_query().map_or("/", PathAndQuery::as_str);
        *request.uri_mut() = Uri::try_from(format!("/{cluster}{url}"))?;
        let permit = match self.0.share.acquire().await {
            Ok(permit) => permit,
            Err(refusal) => return Ok(reply::failure(refusal)),
        };
        let response = self.0.client.send(request).await?;
        if response.status() == StatusCode::SERVICE_UNAVAILABLE && !self.0.details.load(Ordering::Relaxed) {
            return without_cause(cluster, response).await;
        }
        Ok(response.map(|body| reply::holding(body, permit)))
    }
}

/// The gateway's own 503 says why a cluster is unreachable. One of the cluster's API server stays as it is.
async fn without_cause(cluster: &ClusterName, response: Response<Body>) -> Result<Response<Body>, BoxError> {
    let ((head, mut frames), mut body) = (response.into_parts(), Vec::new());
    while let Some(frame) = frames.frame().await {
        body.extend(frame?.into_data().unwrap_or_default());
        if body.len() > MAX_STATUS_BYTES {
            return Err(format!("its 503 is longer than {MAX_STATUS_BYTES} bytes").into());
        }
    }
    let status: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = status["message"].as_str().and_then(|message| message.strip_prefix(MESSAGE_PREFIX));
    if message.is_some_and(|message| message.starts_with("cluster \"")) {
        return Ok(reply::failure(error(head.status, format!("cluster \"{cluster}\" is {OFFLINE}"))));
    }
    Ok(Response::from_parts(head, reply::full(body)))
}
