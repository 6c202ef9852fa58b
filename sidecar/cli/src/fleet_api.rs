//! Calls what the gateway itself answers, under `/_fleet/`. None of its text is trusted.

use anyhow::{Context, Result, anyhow};
use http::{Request, header};
use hyper::body::Incoming;
use kube::config::AuthInfo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use spokegate_api::fleet_api::ClusterList;

use crate::{
    client::{ApiError, Credentials, Transport, fetch, fetch_stream},
    client_config::Server,
    destination::FLEET_PREFIX,
    gateway::{Gateway, GatewayArgs},
    hub::Hub,
    oidc::Issuer,
    terminal::progress,
};

/// Fits several issuers, each with a bundle of CAs.
const MAX_LOGIN_BYTES: usize = 1 << 20;
/// Fits 10,000 clusters with 3 KiB of labels each.
const MAX_LIST_BYTES: usize = 32 << 20;
const MAX_ERROR_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginInfo {
    pub issuers: Vec<Issuer>,
    pub domain: Option<String>,
    /// The hub's serving CAs.
    pub certificate_authority: Option<String>,
}

pub struct FleetApi {
    origin: Server,
    transport: Transport,
}

impl FleetApi {
    /// Of the gateway that the flags or the context name.
    pub async fn find(args: &GatewayArgs, hub: &Hub) -> Result<Self> {
        Self::for_context(&args.find(hub).await?, hub)
    }

    pub fn for_context(gateway: &Gateway, hub: &Hub) -> Result<Self> {
        Ok(Self { transport: gateway.transport(hub, &gateway.origin())?, origin: gateway.origin() })
    }

    pub fn with_token(gateway: &Gateway, token: Option<&str>) -> Result<Self> {
        let user = token.map(|token| AuthInfo { token: Some(token.into()), ..AuthInfo::default() });
        let (origin, credentials) = (gateway.origin(), user.map(|user| Credentials::new(&user, &gateway.settings)));
        Ok(Self { transport: Transport::new(&origin, &gateway.settings, credentials)?, origin })
    }

    pub async fn login_info(&self) -> Result<LoginInfo> {
        self.get("login", MAX_LOGIN_BYTES).await
    }

    /// Sorted by name, and each name once.
    pub async fn clusters(&self, selector: Option<&str>) -> Result<ClusterList> {
        let query = selector.map(|text| format!("?labelSelector={}", utf8_percent_encode(text, NON_ALPHANUMERIC)));
        let listed = self.get(&format!("clusters{}", query.unwrap_or_default()), MAX_LIST_BYTES).await;
        let mut list: ClusterList = listed.context("cannot list your clusters")?;
        list.clusters.sort_by(|a, b| a.name.cmp(&b.name));
        list.clusters.dedup_by(|a, b| a.name == b.name);
        Ok(list)
    }

    /// `path` follows `/_fleet/`.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, max_bytes: usize) -> Result<T> {
        self.send(Request::get(format!("{}{FLEET_PREFIX}{path}", self.origin)).body(Vec::new())?, max_bytes).await
    }

    /// As [`Self::get`], for an answer that is read as it arrives.
    pub async fn open(&self, path: &str) -> Result<Incoming> {
        let origin = &self.origin;
        let request = Request::get(format!("{origin}{FLEET_PREFIX}{path}")).body(Vec::new())?;
        let body = progress("Asking the gateway", fetch_stream(&self.transport, request, MAX_ERROR_BYTES)).await;
        let body = body.with_context(|| format!("cannot reach the gateway at {origin}"))?;
        body.map_err(|response| refusal(response.status().as_u16(), response.body()))
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl serde::Serialize,
        max_bytes: usize,
    ) -> Result<T> {
        let request = Request::post(format!("{}{FLEET_PREFIX}{path}", self.origin));
        let request = request.header(header::CONTENT_TYPE, "application/json").body(serde_json::to_vec(body)?)?;
        self.send(request, max_bytes).await
    }

    async fn send<T: DeserializeOwned>(&self, request: Request<Vec<u8>>, max_bytes: usize) -> Result<T> {
        let origin = &self.origin;
        let response = progress("Asking the gateway", fetch(&self.transport, request, max_bytes)).await;
        let response = response.with_context(|| format!("cannot reach the gateway at {origin}"))?;
        if !response.status().is_success() {
            return Err(refusal(response.status().as_u16(), response.body()));
        }
        // serde's message would quote the answer, at any length.
        serde_json::from_slice(response.body()).map_err(|error| {
            let place = format!("line {}, column {}", error.line(), error.column());
            anyhow!("the answer of {origin} is malformed at {place}; check that this is the gateway's URL")
        })
    }
}

fn refusal(code: u16, body: &[u8]) -> anyhow::Error {
    let status: Value = serde_json::from_slice(body).unwrap_or_default();
    let error = ApiError { is_from_gateway: true, ..ApiError::new(code, status["message"].as_str().unwrap_or("")) };
    match error.message.contains("\"_fleet\" is not a cluster name") {
        true => anyhow!(error).context("the hub has no fleet API, so its admin must upgrade it"),
        false => error.into(),
    }
}
