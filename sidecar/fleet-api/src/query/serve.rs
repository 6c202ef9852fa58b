//! Admits a request, and routes it to the code for its kind of answer.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;

use super::{
    discovery,
    fan_out::Query,
    get,
    limits::{DEADLINE, DISCOVERY_DEADLINE, Limits},
    list,
    outcomes::OnFailure,
    quota::{Quota, Quotas},
    request::{Format, Options, Read, Route, Verb},
    response::Status,
    review, watch,
};
use crate::clusters::{Body, Cluster, Clusters};

/// Serves fleet queries. One for the process: it holds the bounds of each caller, and of all together.
pub struct Queries {
    limits: Limits,
    quotas: Quotas,
}

impl Default for Queries {
    fn default() -> Self {
        Self::new()
    }
}

impl Queries {
    pub fn new() -> Self {
        Self::with_limits(Limits::default())
    }

    pub(super) fn with_limits(limits: Limits) -> Self {
        Self { quotas: Quotas::new(&limits), limits }
    }

    /// The URI of `request` is the API path and query after the `/_fleet/…` prefix. If the response's body fails, the
    /// caller's stream must be reset.
    pub async fn serve<C: Clusters>(&self, clusters: C, partial: bool, request: Request<Bytes>) -> Response<Body> {
        let Ok(quota) = self.quotas.admit(clusters.user_digest()).map(Arc::new) else {
            return Status::busy().into_response();
        };
        let response = self.answer(clusters, quota.clone(), partial, request).await;
        response.unwrap_or_else(Status::into_response).map(|body| {
            // The query counts until its body is dropped.
            body.map_err(move |error| {
                let _counted = &quota;
                error
            })
            .boxed()
        })
    }

    async fn answer(
        &self,
        clusters: impl Clusters,
        quota: Arc<Quota>,
        partial: bool,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Status> {
        let route = Route::of(&request)?;
        let options = Options::parse(request.uri().query().unwrap_or_default())?;
        let query = |is_lenient: bool, deadline| {
            let on_failure = if partial || is_lenient { OnFailure::Warn } else { OnFailure::Fail };
            Arc::new(Query::new(clusters, quota, self.limits, on_failure, options.shorten(deadline)))
        };
        match route {
            // Every client begins with discovery, so an error here would fail its Tables too.
            Route::Discovery(document) => {
                let query = query(true, DISCOVERY_DEADLINE);
                discovery::serve(&query, &selected(&query).await?, &document, request.headers()).await
            }
            Route::Review(kind) => {
                let query = query(false, DISCOVERY_DEADLINE);
                review::serve(&query, selected(&query).await?, kind, &request).await
            }
            Route::Resource(path) => {
                let read = Arc::new(Read::new(path, &options, request.headers())?);
                let query = query(matches!(read.format, Format::Table(_)), DEADLINE);
                let selected = selected(&query).await?;
                let targets = read.targets(&selected)?;
                match read.verb {
                    Verb::Get => get::serve(&query, &read, &targets).await,
                    Verb::List => list::serve(query, read, targets, &options).await,
                    Verb::Watch => watch::serve(query, read, &selected, targets, &options).await,
                }
            }
        }
    }
}

async fn selected(query: &Query) -> Result<Vec<Cluster>, Status> {
    let clusters = query.clusters().await?;
    if clusters.is_empty() {
        let message = "this URL selects no cluster that you may reach: see `spokegate clusters`";
        return Err(Status::new(StatusCode::SERVICE_UNAVAILABLE, message).with_warning(Some(message.into())));
    }
    Ok(clusters)
}
