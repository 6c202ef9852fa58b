//! OpenAPI, for `kubectl explain`. The index is the union, and each schema is that of one cluster that has it.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use http::{HeaderMap, Response};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, json};

use crate::{
    clusters::{Body, Cluster},
    query::{
        failure::Failure,
        fan_out::{Query, get_request},
        limits::MIB,
        outcomes::Outcomes,
        request::{Document, Route, accepted},
        response::{self, JSON, Status},
    },
};

const INDEX_BYTES: usize = MIB;
const INDEX_PATHS: usize = 2_000;
const MERGED_PATHS: usize = 20_000;
/// `/openapi/v2` has 3 MiB without any CRD.
const SCHEMA_BYTES: usize = 24 * MIB;

const PROTOBUF_TYPES: [&str; 2] = [
    "application/com.github.proto-openapi.spec.v2@v1.0+protobuf",
    "application/com.github.proto-openapi.spec.v3@v1.0+protobuf",
];

pub async fn index(query: &Query, clusters: &[Cluster]) -> Result<(Vec<u8>, Outcomes), Status> {
    let (mut outcomes, mut paths) = (Outcomes::default(), BTreeSet::new());
    let mut results = query.each(clusters.len(), |index| paths_of(query, &clusters[index]));
    while let Some((index, result)) = results.next().await {
        let has_room = |_: &_| paths.len() < MERGED_PATHS;
        let result = result.and_then(|own| Some(own).filter(has_room).ok_or(Failure::TooLarge("too many schemas")));
        paths.extend(outcomes.record(&clusters[index].name, result).into_iter().flatten());
    }
    outcomes.check(query.on_failure)?;
    // A cluster's own URL has a hash that the others would answer with a redirect.
    let entry = |path: String| (path.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{path}")}));
    Ok((json!({"paths": paths.into_iter().map(entry).collect::<Map<_, _>>()}).to_string().into(), outcomes))
}

async fn paths_of(query: &Query, cluster: &Cluster) -> Result<Vec<String>, Failure> {
    #[derive(Deserialize)]
    struct Index {
        paths: BTreeMap<String, IgnoredAny>,
    }
    let (json, _memory) = query.fetch(cluster, get_request("/openapi/v3", JSON)?, INDEX_BYTES).await?;
    let paths = serde_json::from_slice::<Index>(&json)?.paths;
    if paths.len() > INDEX_PATHS {
        return Err(Failure::TooLarge("it has more than 2,000 schemas"));
    }
    let is_served = |path: &String| {
        matches!(Route::of_get(&format!("/openapi/v3/{path}")), Some(Route::Discovery(Document::OpenApi(_))))
    };
    Ok(paths.into_keys().filter(is_served).collect())
}

pub async fn schema(
    query: &Query,
    clusters: &[Cluster],
    path: &str,
    headers: &HeaderMap,
) -> Result<Response<Body>, Status> {
    let preferred = accepted(headers).first().map(|media| media.name);
    let protobuf = PROTOBUF_TYPES.into_iter().find(|name| preferred == Some(name));
    let ask = |index: usize| async move {
        let request = get_request(path, protobuf.unwrap_or(JSON))?;
        let (bytes, _memory) = query.fetch(&clusters[index], request, SCHEMA_BYTES).await?;
        if protobuf.is_none() {
            serde_json::from_slice::<IgnoredAny>(&bytes)?;
        }
        Ok(bytes)
    };
    let (_, bytes) = query.first(clusters, ask).await?;
    let content_type = if protobuf.is_some() { "application/octet-stream" } else { JSON };
    Ok(response::ok(content_type, response::gathered(bytes, &query.quota.buffers)?, None))
}
