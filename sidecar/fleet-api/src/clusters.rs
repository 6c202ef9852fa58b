//! What a query needs from the gateway: the caller's clusters, and requests to them as the caller.

use std::future::Future;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use spokegate_types::names::ClusterName;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Body = BoxBody<Bytes, BoxError>;

/// A cluster that the URL selects, and that the gate lets the caller reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub name: ClusterName,
    /// Why a request would fail, in the hub's words, if the hub knows that already.
    pub unavailable: Option<String>,
}

/// The hub's refusal of the whole request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct GatewayError {
    pub code: StatusCode,
    pub message: String,
}

/// The clusters of one open request. It stops working when that request ends.
pub trait Clusters: Clone + Send + Sync + 'static {
    /// Equal for two requests of one caller, `--as` included, on every replica and across token renewals.
    fn caller_digest(&self) -> [u8; 32];

    /// Equal for the requests that share one caller's bounds.
    fn user_digest(&self) -> [u8; 32] {
        self.caller_digest()
    }

    /// The selection of the URL, without `partial`: `all` or `only/a,b`, say.
    fn selection(&self) -> String;

    /// The selected clusters, sorted by name.
    fn list(&self) -> impl Future<Output = Result<Vec<Cluster>, GatewayError>> + Send;

    /// Sends `request`, whose URI is a path and query of the cluster's API, through hub Envoy's inner listener.
    fn send(
        &self,
        cluster: &ClusterName,
        request: Request<Bytes>,
    ) -> impl Future<Output = Result<Response<Body>, BoxError>> + Send;
}
