//! Authorizes each read, gives it its turn, and starts it.

use std::{collections::BTreeSet, time::SystemTime};

use http::{Response, StatusCode};
use spokegate_api::recording::RecordingId;
use spokegate_audit::{
    Store,
    read::{Terms, list_recordings, read_recording, recording_start, search_records},
};
use spokegate_types::{audit_url::AuditUrl, names::ClusterName};

use super::{
    answer::{self, Reader},
    parameters::Parameters,
    scope::{self, Scope},
    slots::Slots,
    streams,
};
use crate::{
    clusters::{Body, GatewayError},
    inner_client::InnerClient,
    query::response,
    reply::{self, error},
};

pub struct AuditApi {
    store: Option<Store>,
    searches: Slots,
    recordings: Slots,
    stream_lists: Slots,
}

impl AuditApi {
    pub fn new(store: Option<Store>) -> Self {
        // A search keeps one core busy, and holds up to 50 MiB. Anyone may list streams, so that has slots of its own.
        Self {
            store,
            searches: Slots::new("searches", 3, 2),
            recordings: Slots::new("reads of recordings", 4, 2),
            stream_lists: Slots::new("lists of streams", 4, 2),
        }
    }

    pub async fn serve(
        &self,
        client: InnerClient,
        caller: &str,
        url: AuditUrl<'_>,
        query: &str,
    ) -> Result<Response<Body>, GatewayError> {
        let Parameters { terms, clusters } = Parameters::parse(url, query, SystemTime::now())?;
        match url {
            AuditUrl::Records => {
                let store = self.store()?;
                let (reader, terms) = admit(client, caller, &self.searches, terms, &clusters).await?;
                Ok(reader.respond(|output| search_records(store, terms, output)))
            }
            AuditUrl::Recordings => {
                let store = self.store()?;
                let (reader, terms) = admit(client, caller, &self.recordings, terms, &clusters).await?;
                Ok(reader.respond(|output| list_recordings(store, terms, output)))
            }
            AuditUrl::Recording(id) => self.recording(client, caller, id).await,
            AuditUrl::Streams => {
                let user = terms.user.as_deref();
                let authorize = streams::scope_of_others(&client, caller, user, &clusters);
                let (slot, others) = self.stream_lists.acquire(caller, authorize).await?;
                let list = streams::list(&client, caller, user, &clusters, others).await?;
                let json = reply::full(serde_json::to_vec(&list).unwrap_or_default());
                // A caller who does not read it keeps only themselves waiting.
                Ok(response::ok(response::JSON, reply::holding(json, slot.of_caller), None))
            }
        }
    }

    fn store(&self) -> Result<Store, GatewayError> {
        let none = "the hub has no audit store; its admin can set the value audit.store";
        self.store.clone().ok_or_else(|| error(StatusCode::NOT_FOUND, none))
    }

    async fn recording(&self, client: InnerClient, caller: &str, id: &str) -> Result<Response<Body>, GatewayError> {
        let id = id.parse::<RecordingId>().map_err(|cause| error(StatusCode::BAD_REQUEST, cause.to_string()))?;
        let store = self.store()?;
        let (slot, scope) = self.recordings.acquire(caller, scope_of_recording(&client, &store, id)).await?;
        Ok(Reader { client, scope, only_clusters: None, slot }.respond(|output| read_recording(store, id, output)))
    }
}

/// Another cluster's recording gets the same refusal as one that does not exist.
async fn scope_of_recording(client: &InnerClient, store: &Store, id: RecordingId) -> Result<Scope, GatewayError> {
    let refusal = scope::refusal(client, "").await?;
    let start = recording_start(store, id).await;
    let start = start.map_err(|cause| error(StatusCode::SERVICE_UNAVAILABLE, answer::describe(&cause)))?;
    let Some(refusal) = refusal else {
        let unknown = format!("the store has no recording {id}; see `spokegate sessions list`");
        return start.map(|_| Scope::Everything).ok_or(error(StatusCode::NOT_FOUND, unknown));
    };
    let cluster = start.and_then(|start| start.cluster.parse::<ClusterName>().ok());
    let allowed = scope::allowed(client, cluster.into_iter().collect()).await?;
    if allowed.is_empty() { Err(refusal) } else { Ok(Scope::Clusters(allowed)) }
}

/// Narrows the terms to the clusters that the caller has named, or else may read.
async fn admit(
    client: InnerClient,
    caller: &str,
    slots: &Slots,
    terms: Terms,
    named: &BTreeSet<ClusterName>,
) -> Result<(Reader, Terms), GatewayError> {
    let (slot, scope) = slots.acquire(caller, Scope::resolve(&client, named)).await?;
    let names = if let Scope::Clusters(names) = &scope { Some(names) } else { None };
    let clusters = names.map(|names| names.iter().map(ClusterName::to_string).collect());
    let only_clusters = names.filter(|_| named.is_empty()).map(|names| names.iter().cloned().collect());
    Ok((Reader { client, scope, only_clusters, slot }, Terms { clusters, ..terms }))
}
