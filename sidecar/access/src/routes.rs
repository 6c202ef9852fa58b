//! Serves `/_fleet/access/` on a Unix socket that only this pod's Envoy reaches. The filter has named the caller.

use std::{io, path::Path, pin::pin, sync::Arc, time::Duration};

use bytes::{Buf, BufMut};
use futures::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use spokegate_api::access::ActionBody;
use spokegate_k8s::PodContext;
use spokegate_supervisor::{listen::listen_unix, spawn, spawn_isolated};
use spokegate_types::{
    access::{AccessCaller, CALLER_HEADER},
    names::is_subdomain,
    status_reason::FailureStatus,
    terminal_controls,
};
use tokio::time::timeout;
use warp::{
    Filter,
    http::{HeaderMap, Method, StatusCode, header},
    path::FullPath,
    reply::{Reply, Response, json, with_header, with_status},
};

use crate::{
    context::{Clusters, Context, Locked},
    error::ApiError,
    limits::CallPermit,
    reads, reconciler,
    state::{Action, check_caller},
    writes,
};

/// Fits the longest reason, and as many clusters as a request may name.
const MAX_BODY_BYTES: usize = 16 << 10;
/// For the body, and again for the answer. The CLI waits longer.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
enum Route {
    Policies,
    List,
    Create,
    Get(String),
    Change(String, Action),
}

/// Starts the API, and the leader's reconciler.
pub fn start(pod: &PodContext, socket: &Path, clusters: Clusters, is_locked: Locked) -> io::Result<()> {
    let (listener, ctx) = (listen_unix(socket)?, Arc::new(Context::start(pod, clusters, is_locked)));
    let leading = ctx.clone();
    spawn("AccessRequest reconciler", pod.leadership.clone().while_leading(move || reconciler::run(leading.clone())));
    let request = warp::method().and(warp::path::full()).and(warp::header::headers_cloned()).and(warp::body::stream());
    let answer = request.then(move |method, path, headers, body| answer(ctx.clone(), method, path, headers, body));
    spawn("access API", warp::serve(answer).incoming(listener).run());
    Ok(())
}

async fn answer(
    ctx: Arc<Context>,
    method: Method,
    path: FullPath,
    headers: HeaderMap,
    body: impl Stream<Item = Result<impl Buf, warp::Error>>,
) -> Response {
    let handled = async move {
        let caller = headers.get(CALLER_HEADER).and_then(|value| serde_json::from_slice(value.as_bytes()).ok());
        let caller = check_caller(caller.ok_or(ApiError::NoCaller)?)?;
        let route = route(&method, path.as_str())?;
        if method == Method::POST && !is_json(&headers) {
            return Err(ApiError::ContentType);
        }
        let permit = ctx.calls.admit(&caller.username).ok_or(ApiError::Busy)?;
        let body = timeout(TIMEOUT, read_body(body)).await.map_err(|_| ApiError::Body("it does not end".into()))??;
        // A caller who hangs up must not leave an object without its status, or a change without its Event.
        let work = spawn_isolated(async move { dispatch(&ctx, &caller, &permit, route, &body).await });
        timeout(TIMEOUT, work).await.ok().and_then(Result::ok).ok_or(ApiError::Timeout)?
    };
    with_header(handled.await.unwrap_or_else(failure), header::CACHE_CONTROL, "no-store").into_response()
}

fn route(method: &Method, path: &str) -> Result<Route, ApiError> {
    let rest = path.strip_prefix("/_fleet/access/").ok_or(ApiError::UnknownUrl)?;
    let only = |allowed, route| if method.as_str() == allowed { Ok(route) } else { Err(ApiError::Method(allowed)) };
    match rest.split('/').collect::<Vec<_>>()[..] {
        ["policies"] => only("GET", Route::Policies),
        ["requests"] if method == Method::GET => Ok(Route::List),
        ["requests"] if method == Method::POST => Ok(Route::Create),
        ["requests"] => Err(ApiError::Method("GET and POST")),
        ["requests", name, ..] if !is_subdomain(name) => Err(ApiError::UnknownUrl),
        ["requests", name] => only("GET", Route::Get(name.into())),
        ["requests", name, "approve"] => only("POST", Route::Change(name.into(), Action::Approve)),
        ["requests", name, "deny"] => only("POST", Route::Change(name.into(), Action::Deny)),
        ["requests", name, "revoke"] => only("POST", Route::Change(name.into(), Action::Revoke)),
        _ => Err(ApiError::UnknownUrl),
    }
}

/// A browser sends no such POST to another origin unasked, with a client certificate or without.
fn is_json(headers: &HeaderMap) -> bool {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    content_type.split(';').next().is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json"))
}

async fn read_body(chunks: impl Stream<Item = Result<impl Buf, warp::Error>>) -> Result<Vec<u8>, ApiError> {
    let (mut chunks, mut body) = (pin!(chunks), Vec::new());
    while let Some(chunk) = chunks.next().await {
        body.put(chunk.map_err(|error| ApiError::Body(error.to_string()))?);
        if body.len() > MAX_BODY_BYTES {
            return Err(ApiError::BodyTooLong(MAX_BODY_BYTES));
        }
    }
    Ok(body)
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body)
        .map_err(|error| ApiError::Body(error.to_string().replace(terminal_controls::is_control, " ")))
}

async fn dispatch(
    ctx: &Context,
    caller: &AccessCaller,
    permit: &CallPermit,
    route: Route,
    body: &[u8],
) -> Result<Response, ApiError> {
    Ok(match route {
        Route::Policies => json(&reads::policies(ctx, caller)?).into_response(),
        Route::List => json(&reads::list(ctx, caller).await?).into_response(),
        Route::Get(name) => json(&reads::get(ctx, caller, &name).await?).into_response(),
        Route::Create => {
            let request = writes::create(ctx, caller, permit, &parse(body)?).await?;
            with_status(json(&reads::view(&request)), StatusCode::CREATED).into_response()
        }
        Route::Change(name, action) => {
            let ActionBody { message } = parse(body)?;
            json(&reads::view(&writes::change(ctx, caller, &name, action, &message).await?)).into_response()
        }
    })
}

/// As a Kubernetes `Status`.
fn failure(error: ApiError) -> Response {
    let code = error.code();
    let status = FailureStatus::new(code, &error.to_string());
    with_status(json(&status), StatusCode::from_u16(code).unwrap_or(StatusCode::SERVICE_UNAVAILABLE)).into_response()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use spokegate_api::fixtures::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded(512))]

        /// The name goes into a URL of the hub's API server.
        #[test]
        fn only_a_post_to_a_valid_name_changes_a_request(name in "[a./%?A-]{0,3}", is_post: bool) {
            let method = if is_post { Method::POST } else { Method::GET };
            let routed = route(&method, &format!("/_fleet/access/requests/{name}/approve")).ok();
            let is_valid = ["a", "aa", "aaa", "a.a", "a-a"].contains(&name.as_str());
            prop_assert_eq!(routed, (is_post && is_valid).then_some(Route::Change(name, Action::Approve)));
            prop_assert!(route(&Method::POST, "/_fleet/access/requests/a/approve").is_ok());
        }
    }
}
