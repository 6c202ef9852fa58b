//! Calls a cluster through the gateway, with the credential of the hub's context.

use http::{Request, header};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::jiff::{Timestamp, fmt::rfc2822};
use serde_json::{Value, json};
use spokegate_types::names::ClusterName;

use super::{
    network::certificate_fault,
    report::{Cause, Fault},
};
use crate::{hub::PATIENCE, terminal::progress};

/// Room for a review of all of a user's rules. A Service's own answer may be endless, and is not read.
const MOST_BODY_BYTES: usize = 8 << 20;
/// As kubectl's, and well within that many bytes.
const PAGE_SIZE: usize = 500;
/// A cluster that never ends a list must not hold up the others.
const MAX_PAGES: usize = 1000;
/// How the gateway begins the messages that it, and no server behind it, has written.
pub(super) const OUR_MARK: &str = "spokegate: ";

pub(super) struct Probe {
    pub client: kube::Client,
    /// The gateway's.
    pub host: String,
    pub cluster: ClusterName,
}

pub(super) struct Answer {
    pub code: u16,
    /// Null unless it is JSON.
    pub body: Value,
    pub date: Option<Timestamp>,
}

impl Answer {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.code)
    }

    /// Why the gateway refused, if it did.
    pub fn refusal(&self) -> Option<&str> {
        self.body["message"].as_str()?.strip_prefix(OUR_MARK)
    }

    pub fn message(&self) -> String {
        let message = self.refusal().or(self.body["message"].as_str());
        message.map_or_else(|| format!("the answer is {}", self.code), Into::into)
    }
}

impl Probe {
    /// Creates a `kind` of review, which changes nothing.
    pub async fn review(&self, group: &str, kind: &str, spec: Option<Value>) -> Result<Answer, Fault> {
        let mut review = json!({"apiVersion": format!("{group}/v1"), "kind": kind});
        if let Some(spec) = spec {
            review["spec"] = spec;
        }
        let request = Request::post(self.url(&format!("/apis/{group}/v1/{}s", kind.to_lowercase())));
        self.send(request.header(header::CONTENT_TYPE, "application/json"), review.to_string()).await
    }

    pub async fn get(&self, path: &str) -> Result<Answer, Fault> {
        self.send(Request::get(self.url(path)), String::new()).await
    }

    /// The items of every page that `keep` takes, or the answer that was no list. `path` ends in `?` or `&`.
    pub async fn list(&self, path: &str, keep: impl Fn(&Value) -> bool) -> Result<Result<Vec<Value>, Answer>, Fault> {
        let (mut kept, mut next) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let answer = self.get(&format!("{path}limit={PAGE_SIZE}&continue={next}")).await?;
            let Some(items) = answer.body["items"].as_array() else { return Ok(Err(answer)) };
            kept.extend(items.iter().filter(|item| keep(item)).cloned());
            let token = answer.body["metadata"]["continue"].as_str().unwrap_or_default();
            next = token.bytes().map(|byte| format!("%{byte:02X}")).collect();
            if next.is_empty() {
                return Ok(Ok(kept));
            }
        }
        Err(Cause::Unavailable.fault(format!("the list {path} does not end"), "check the cluster's API server"))
    }

    /// Aggregated discovery, of `/api` or `/apis`.
    pub async fn discover(&self, path: &str) -> Result<Answer, Fault> {
        let form = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        self.send(Request::get(self.url(path)).header(header::ACCEPT, form), String::new()).await
    }

    fn url(&self, path: &str) -> String {
        format!("/{}{path}", self.cluster)
    }

    async fn send(&self, request: http::request::Builder, body: String) -> Result<Answer, Fault> {
        let exchange = async {
            let (head, body) = self.client.send(request.body(body.into_bytes().into())?).await?.into_parts();
            let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            let mut json = Value::Null;
            if text(header::CONTENT_TYPE).starts_with("application/json")
                && let Ok(body) = Limited::new(body, MOST_BODY_BYTES).collect().await
            {
                json = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
            }
            let date = rfc2822::DateTimeParser::new().parse_timestamp(text(header::DATE)).ok();
            anyhow::Ok(Answer { code: head.status.as_u16(), body: json, date })
        };
        let outcome = progress("Calling the cluster", tokio::time::timeout(2 * PATIENCE, exchange)).await;
        outcome.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
            // Behind a proxy, this was the first handshake with the gateway.
            if let Some(fault) = error.chain().find_map(|cause| certificate_fault(&self.host, cause)) {
                return fault;
            }
            let fix = "check any proxy on the way, and then the logs of the hub's pods";
            Cause::GatewayUnreachable.fault(format!("a call through the gateway failed: {}", error.root_cause()), fix)
        })
    }
}
