//! Calls a cluster through the gateway, with the context's credential.

use http::{Request, header};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::jiff::{Timestamp, fmt::rfc2822};
use serde_json::{Value, json};
use spokegate_types::names::ClusterName;

use super::{
    finding::{Cause, Finding},
    network::certificate_finding,
    wording,
};
use crate::{
    client::{ApiError, REQUEST_TIMEOUT, root_cause},
    client_config::Server,
    terminal::progress,
};

/// Fits a review of all of a user's rules. A Service's response may be unbounded, and is not read.
const MAX_BODY_BYTES: usize = 8 << 20;
/// kubectl's default; a page fits well within `MAX_BODY_BYTES`.
const PAGE_SIZE: usize = 500;
/// Bounds pagination, so that one cluster cannot block the others.
const MAX_PAGES: usize = 1000;

pub(super) struct Probe {
    /// For the origin of `server`.
    pub client: kube::Client,
    /// Where the gateway serves the cluster.
    pub server: Server,
    pub cluster: ClusterName,
}

pub(super) struct Response {
    pub code: u16,
    /// Null unless it is JSON.
    pub body: Value,
    pub date: Option<Timestamp>,
}

impl Response {
    /// The error message, if the gateway generated this response.
    pub fn gateway_error(&self) -> Option<String> {
        let error = ApiError::new(self.code, self.body["message"].as_str()?);
        error.is_from_gateway.then(|| wording::plain(&error.message))
    }

    pub fn message(&self) -> String {
        let message = self.gateway_error().or_else(|| self.body["message"].as_str().map(Into::into));
        message.unwrap_or_else(|| format!("the response status is {}", self.code))
    }
}

impl Probe {
    /// Creates a self-subject review of `kind`, which persists nothing.
    pub async fn create_review(&self, group: &str, kind: &str, spec: Option<Value>) -> Result<Response, Finding> {
        let mut review = json!({"apiVersion": format!("{group}/v1"), "kind": kind});
        if let Some(spec) = spec {
            review["spec"] = spec;
        }
        let request = Request::post(self.url(&format!("/apis/{group}/v1/{}s", kind.to_lowercase())));
        self.send(request.header(header::CONTENT_TYPE, "application/json"), review.to_string()).await
    }

    pub async fn get(&self, path: &str) -> Result<Response, Finding> {
        self.send(Request::get(self.url(path)), String::new()).await
    }

    /// The items of all pages that match `keep`, or the first non-list response. `path` ends in `?` or `&`.
    pub async fn list(
        &self,
        path: &str,
        keep: impl Fn(&Value) -> bool,
    ) -> Result<Result<Vec<Value>, Response>, Finding> {
        let (mut kept, mut next) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let response = self.get(&format!("{path}limit={PAGE_SIZE}&continue={next}")).await?;
            let Some(items) = response.body["items"].as_array() else { return Ok(Err(response)) };
            kept.extend(items.iter().filter(|item| keep(item)).cloned());
            let token = response.body["metadata"]["continue"].as_str().unwrap_or_default();
            next = token.bytes().map(|byte| format!("%{byte:02X}")).collect();
            if next.is_empty() {
                return Ok(Ok(kept));
            }
        }
        Err(Cause::Unavailable.for_cluster_admin(format!("the list {path} does not end"), "check its API server"))
    }

    /// Aggregated discovery, of `/api` or `/apis`.
    pub async fn discover(&self, path: &str) -> Result<Response, Finding> {
        let accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        self.send(Request::get(self.url(path)).header(header::ACCEPT, accept), String::new()).await
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.server.path)
    }

    async fn send(&self, request: http::request::Builder, body: String) -> Result<Response, Finding> {
        let exchange = async {
            let (head, body) = self.client.send(request.body(body.into_bytes().into())?).await?.into_parts();
            let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            let mut json = Value::Null;
            if text(header::CONTENT_TYPE).starts_with("application/json")
                && let Ok(body) = Limited::new(body, MAX_BODY_BYTES).collect().await
            {
                json = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
            }
            let date = rfc2822::DateTimeParser::new().parse_timestamp(text(header::DATE)).ok();
            anyhow::Ok(Response { code: head.status.as_u16(), body: json, date })
        };
        let outcome = progress("Calling the cluster", tokio::time::timeout(3 * REQUEST_TIMEOUT, exchange)).await;
        let Ok(outcome) = outcome else {
            let message = format!("a call to {} got no answer", self.cluster);
            return Err(Cause::Unavailable.for_cluster_admin(message, "check its API server, and the agent's pods"));
        };
        outcome.map_err(|error| {
            // Behind a proxy, this was the first handshake with the gateway.
            certificate_finding(self.server.bare_host(), error.as_ref()).unwrap_or_else(|| {
                let message = format!("a call through the gateway failed: {}", root_cause(error.as_ref()));
                let fix =
                    "check any proxy of yours on the way, and then ask an admin of the hub to read its pods' logs";
                Cause::GatewayUnreachable.finding(message, fix)
            })
        })
    }
}
