//! Checks the options of a list and its continue token.

use std::sync::Arc;

use http::Response;

use super::{page, stream, token::TokenKey};
use crate::{
    clusters::{Body, Cluster},
    query::{
        fan_out::Query,
        outcomes::OnFailure,
        request::{Options, Read},
        response::Status,
    },
};

pub async fn serve(
    query: Arc<Query>,
    read: Arc<Read>,
    targets: Vec<Cluster>,
    options: &Options,
) -> Result<Response<Body>, Status> {
    // Any other resourceVersion is satisfied by the latest list.
    if !matches!(options.resource_version_match.as_str(), "" | "NotOlderThan") {
        return Err(Status::bad_request("the only resourceVersionMatch of a fleet query is NotOlderThan"));
    }
    let identity = read.identity(options);
    let mode = if query.on_failure == OnFailure::Warn { "partial" } else { "whole" };
    let key = TokenKey::new(&query.caller, identity.iter().map(String::as_str).chain([&query.selection, mode]));
    let token = Some(&options.continue_token).filter(|text| !text.is_empty()).map(|text| key.open(text)).transpose()?;
    if token.is_none() {
        query.check_available(&targets)?;
    }
    match options.limit {
        Some(limit) => page::serve(&query, &read, &targets, limit, &key, token).await,
        None => stream::serve(query, read, &targets, token).await,
    }
}
