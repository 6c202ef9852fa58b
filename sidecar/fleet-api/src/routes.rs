//! Answers a request that the filter has admitted: the list of clusters, a query, or a read of the audit trail.

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use spokegate_supervisor::GaugeGuard;
use spokegate_types::{
    fleet_caller::FleetCaller,
    fleet_url::FleetUrl,
    header_names::{FLEET_CALLER, LONG_RUNNING, TICKET},
};
use tokio::time::timeout;

use crate::{
    audit_api::AuditApi,
    cluster_list,
    clusters::{Body, GatewayError},
    fan_out::FanOut,
    gateway::Gateway,
    inner_client::InnerClient,
    metrics::Metrics,
    query::Queries,
    reply::{self, error},
    spokes::Selection,
};

/// Only a SelfSubject review has a body.
const MAX_BODY_BYTES: usize = 32 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Routes {
    pub inner_socket: Arc<Path>,
    pub fan_out: FanOut,
    pub queries: Queries,
    pub audit: AuditApi,
    pub metrics: Metrics,
}

impl Routes {
    pub async fn respond(&self, request: Request<Incoming>) -> Response<Body> {
        let open = GaugeGuard::new(&self.metrics.open_requests);
        let response = self.route(request).await.unwrap_or_else(reply::failure);
        self.metrics.count(response.status());
        response.map(|body| reply::holding(body, open))
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response<Body>, GatewayError> {
        let (mut head, body) = request.into_parts();
        let caller = head.headers.remove(FLEET_CALLER);
        let caller = caller.and_then(|json| serde_json::from_slice::<FleetCaller>(json.as_bytes()).ok());
        let (Some(caller), Some(ticket)) = (caller, head.headers.remove(TICKET)) else {
            return Err(error(StatusCode::UNAUTHORIZED, "the request has no ticket; send it through the gateway"));
        };
        head.headers.remove(LONG_RUNNING);
        let client = InnerClient::new(self.inner_socket.clone(), ticket, head.headers.get(header::USER_AGENT).cloned());
        let uri = head.uri.clone();
        let bad_request = |cause: &dyn std::error::Error| error(StatusCode::BAD_REQUEST, cause.to_string());
        let url = match FleetUrl::parse(uri.path()).map_err(|cause| bad_request(&cause))? {
            FleetUrl::Query(url) => url,
            FleetUrl::Clusters => {
                return cluster_list::respond(&client, caller.user, uri.query().unwrap_or_default()).await;
            }
            FleetUrl::Audit(url) => {
                return self.audit.serve(client, &caller.user, url, uri.query().unwrap_or_default()).await;
            }
            FleetUrl::Login => return Err(error(StatusCode::BAD_REQUEST, "the filter answers /_fleet/login")),
        };
        let api_url = uri.query().map_or(url.api_path.into(), |query| format!("{}?{query}", url.api_path));
        head.uri = Uri::try_from(api_url).map_err(|cause| bad_request(&cause))?;
        let share = self.fan_out.share_of(&caller.user);
        let gateway = Gateway::new(client, Selection::new(url.selection)?, caller, share);
        Ok(self.queries.serve(gateway, url.partial, Request::from_parts(head, read(body).await?)).await)
    }
}

async fn read(body: Incoming) -> Result<Bytes, GatewayError> {
    match timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => {
            Err(error(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is longer than {MAX_BODY_BYTES} bytes")))
        }
        Ok(Err(_)) => Err(error(StatusCode::BAD_REQUEST, "the body broke off; try again")),
        Err(_) => Err(error(StatusCode::REQUEST_TIMEOUT, "the body took over 10 s to arrive; try again")),
    }
}
