//! Asks the clusters for a discovery document, and answers with the merged one.

use futures::StreamExt;
use http::{HeaderMap, Response};
use serde_json::{Map, Value};

use super::{
    catalog::Catalog,
    documents::{self, AGGREGATED_KIND},
    openapi,
};
use crate::{
    clusters::{Body, Cluster},
    query::{
        failure::{Failure, NOT_JSON, printable},
        fan_out::{Query, get_request},
        limits::OBJECT_BYTES,
        outcomes::Outcomes,
        request::{Document, MediaType, accepted},
        response::{self, JSON, Status},
    },
    reply,
};

/// The versions of aggregated discovery, which have the same fields, with their content types.
const AGGREGATED: [(&str, &str); 2] = [
    ("v2", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"),
    ("v2beta1", "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"),
];
const ACCEPT_AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

const VERSION_BYTES: usize = 4096;
const VERSION_FIELDS: [&str; 9] =
    ["major", "minor", "gitVersion", "gitCommit", "gitTreeState", "buildDate", "goVersion", "compiler", "platform"];

pub async fn serve(
    query: &Query,
    clusters: &[Cluster],
    document: &Document,
    headers: &HeaderMap,
) -> Result<Response<Body>, Status> {
    let path = match document {
        Document::Version => {
            let (_, version) = query.first(clusters, |index| version_of(query, &clusters[index])).await?;
            return Ok(response::ok(JSON, reply::full(version.to_string()), None));
        }
        Document::OpenApi(path) => return openapi::schema(query, clusters, path, headers).await,
        Document::OpenApiIndex => {
            let (index, outcomes) = openapi::index(query, clusters).await?;
            return Ok(response::ok(JSON, response::gathered(index, &query.quota.buffers)?, warning(&outcomes)));
        }
        Document::CoreVersions => "/api".into(),
        Document::Groups => "/apis".into(),
        Document::Group(group) => format!("/apis/{group}"),
        Document::Resources { group, version } if group.is_empty() => format!("/api/{version}"),
        Document::Resources { group, version } => format!("/apis/{group}/{version}"),
    };
    let mut format =
        aggregated_format(headers).filter(|_| matches!(document, Document::CoreVersions | Document::Groups));
    let (path, accept) = (&path, if format.is_some() { ACCEPT_AGGREGATED } else { JSON });

    let (mut outcomes, mut catalog, mut memory) = (Outcomes::default(), Catalog::default(), Vec::new());
    let mut results = query.each(clusters.len(), |index| async move {
        let (json, _memory) = query.fetch(&clusters[index], get_request(path, accept)?, OBJECT_BYTES).await?;
        documents::parse(document, &json)
    });
    while let Some((index, result)) = results.next().await {
        let added = result.and_then(|parsed| {
            let mut buffer = query.quota.buffer_for(&clusters[index].name);
            buffer.resize(catalog.growth(&parsed.served))?;
            memory.push(buffer);
            catalog.add(parsed.served).map(|()| parsed.is_aggregated)
        });
        // The resources of a cluster before 1.27 are missing here. After a legacy answer, clients ask for each group.
        if outcomes.record(&clusters[index].name, added) == Some(false) {
            format = None;
        }
    }
    // kubectl hides the body of an error during discovery, but it prints a warning.
    outcomes.check(query.on_failure).map_err(|status| status.with_warning(warning(&outcomes)))?;
    let (content_type, merged) = match format {
        Some((version, content_type)) => (content_type, documents::aggregated(&catalog, version)),
        None => (JSON, documents::legacy(&catalog, document)),
    };
    Ok(response::ok(
        content_type,
        response::gathered(merged.to_string().into(), &query.quota.buffers)?,
        warning(&outcomes),
    ))
}

fn warning(outcomes: &Outcomes) -> Option<String> {
    outcomes.warning().map(|warning| format!("discovery {warning}"))
}

fn aggregated_format(headers: &HeaderMap) -> Option<(&'static str, &'static str)> {
    let format = |media: MediaType| match (media.kind, media.group) {
        ("", _) => Some(None),
        (AGGREGATED_KIND, "apidiscovery.k8s.io") => AGGREGATED.into_iter().find(|it| it.0 == media.version).map(Some),
        _ => None,
    };
    accepted(headers).into_iter().filter(MediaType::allows_json).find_map(format).flatten()
}

async fn version_of(query: &Query, cluster: &Cluster) -> Result<Value, Failure> {
    let (json, _memory) = query.fetch(cluster, get_request("/version", JSON)?, VERSION_BYTES).await?;
    let given: Value = serde_json::from_slice(&json)?;
    given["gitVersion"].as_str().ok_or(NOT_JSON)?;
    let field = |name: &str| (name.into(), printable(given[name].as_str().unwrap_or_default(), 64).into());
    Ok(VERSION_FIELDS.into_iter().map(field).collect::<Map<_, _>>().into())
}
