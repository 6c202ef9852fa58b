//! Whether the hub's replicas serve. While none does, nobody updates the status of a Spoke.

use std::time::Duration;

use anyhow::{Context, Result};
use http::Request;
use k8s_openapi::api::{
    core::v1::Secret,
    discovery::v1::{Endpoint, EndpointSlice},
};
use kube::api::ListParams;
use spokegate_storage::fleet_ca;

use crate::{
    client::{ApiError, Retry, connect, root_cause},
    destination::Destination,
    gateway::GatewayArgs,
    hub::Hub,
};

/// The gateway's URL may be one that does not work from here, and `status` must stay quick.
const GATEWAY_TIMEOUT: Duration = Duration::from_secs(3);
/// How the gateway begins a 503 that is about itself, and not about a cluster.
pub const REPLICA_REFUSAL: &str = "this replica of the gateway";

/// Whether any replica serves, and if not known to, why.
#[derive(Clone, PartialEq)]
pub enum Serving {
    Yes,
    No(String),
    Unknown(String),
}

impl Serving {
    /// By the replicas' readiness probes, or else by asking the gateway.
    pub async fn check(hub: &Hub) -> Self {
        match slices(hub).await {
            Ok(slices) if slices.iter().flat_map(|slice| &slice.endpoints).any(is_ready) => Self::Yes,
            Ok(slices) if !slices.is_empty() => Self::No(why_none_is_ready(hub).await),
            listed => match ask_gateway(hub).await {
                Ok(Self::Unknown(_)) if listed.is_ok() => Self::No(why_none_is_ready(hub).await),
                Ok(serving) => serving,
                Err(error) => Self::Unknown(format!("{error:#}")),
            },
        }
    }
}

async fn why_none_is_ready(hub: &Hub) -> String {
    let read_ca = async { hub.request(hub.namespaced::<Secret>()?.get_metadata_opt(fleet_ca::NAME)).await };
    match read_ca.await {
        Ok(None) => format!("the Secret {} is missing; restore it from a backup", fleet_ca::NAME),
        _ => "no pod of the hub is ready".into(),
    }
}

/// Sends no credential. A replica that serves answers 401, and reaches no cluster.
async fn ask_gateway(hub: &Hub) -> Result<Serving> {
    let gateway = GatewayArgs::default().locate(hub, Some(Destination::ApiServer)).await?;
    let client = connect(&gateway.server, &gateway.settings, None, Retry::Never)?;
    let call = client.request_text(Request::get("/any/version").body(Vec::new())?);
    let unknown = |cause: &str| Serving::Unknown(format!("cannot reach the gateway at {}: {cause}", gateway.server));
    Ok(match tokio::time::timeout(GATEWAY_TIMEOUT, call).await {
        Ok(Err(kube::Error::Api(status))) => match ApiError::new(status.code, &status.message) {
            ApiError { is_from_gateway: false, .. } => unknown("another server answers"),
            ApiError { message, .. } if message.starts_with(REPLICA_REFUSAL) => Serving::No(message),
            _ => Serving::Yes,
        },
        Ok(Ok(_)) => unknown("another server answers"),
        Ok(Err(error)) => unknown(&root_cause(&error)),
        Err(_) => unknown("it does not answer"),
    })
}

async fn slices(hub: &Hub) -> Result<Vec<EndpointSlice>> {
    slices_of(hub, &hub.settings().await?.proxy_server.peer_service_name).await
}

async fn slices_of(hub: &Hub, service: &str) -> Result<Vec<EndpointSlice>> {
    let api = hub.namespaced::<EndpointSlice>()?;
    let params = ListParams::default().labels(&format!("kubernetes.io/service-name={service}"));
    Ok(hub.request(api.list(&params)).await.context("cannot list the hub's replicas")?.items)
}

/// `service` is the peer Service.
pub async fn endpoints(hub: &Hub, service: &str) -> Result<Vec<Endpoint>> {
    Ok(slices_of(hub, service).await?.into_iter().flat_map(|slice| slice.endpoints).collect())
}

/// The peer Service publishes every address as `ready`; only `serving` follows the readiness probe.
pub fn is_ready(endpoint: &Endpoint) -> bool {
    endpoint.conditions.as_ref().and_then(|conditions| conditions.serving.or(conditions.ready)).unwrap_or(true)
}

pub async fn ready_replicas(hub: &Hub) -> Result<usize> {
    Ok(slices(hub).await?.iter().flat_map(|slice| &slice.endpoints).filter(|endpoint| is_ready(endpoint)).count())
}
