//! Serves the wasm filter's HTTP callouts on a Unix socket.

use std::{
    io,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::Deserialize;
use spokegate_pki::bundle::read_chain;
use spokegate_supervisor::{listen::listen_unix, spawn};
use tokio::sync::watch;
use warp::{
    Filter,
    http::StatusCode,
    hyper::body::Bytes,
    reply::{Reply, Response, json, with_status},
};

use crate::{
    activity::UserActivity,
    blocking_pool::BlockingPool,
    client_ca::{ClientCertError, ClientCertVerifier, Refusal},
    cluster_token::{ClusterKeys, is_signed_by},
    config_applied::ConfigApplied,
    oidc::{EvaluationRequest, Issuers, Unverified},
};

/// The limit of a header, which holds the token. The filter sends no chain of this size.
const MAX_CREDENTIAL_BYTES: u64 = 256 * 1024;
/// Room for the names of 50,000 users with open streams.
const MAX_ACTIVITY_REPORT_BYTES: u64 = 16 << 20;
/// Anyone can present a chain, so they are validated off the threads that relay the tunnels. The filter's limit of pending
/// lookups bounds those that wait.
const CONCURRENT_VALIDATIONS: usize = 2;
/// Expressions have threads of their own, so that a flood of chains does not delay OIDC users.
const CONCURRENT_EVALUATIONS: usize = 2;
/// A token, and the names in it again, each with the longest prefix that fits an identity.
const MAX_EVALUATION_BYTES: u64 = 4 * MAX_CREDENTIAL_BYTES;
/// The client must get its 503 within five seconds.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(3);

type CurrentVerifier = watch::Receiver<Option<Arc<ClientCertVerifier>>>;

pub struct Handlers {
    pub verifier: CurrentVerifier,
    pub issuers: Issuers,
    pub applied: ConfigApplied,
    pub cluster_keys: ClusterKeys,
    pub activity: Arc<UserActivity>,
}

/// The Unix time as of which a certificate's dates are checked, if that is not now.
#[derive(Deserialize)]
struct CertificateQuery {
    at: Option<u64>,
}

pub fn serve(path: &Path, handlers: Handlers) -> io::Result<()> {
    let Handlers { verifier, issuers, applied, cluster_keys, activity } = handlers;
    let listener = listen_unix(path)?;
    let credential = warp::body::content_length_limit(MAX_CREDENTIAL_BYTES).and(warp::body::bytes());
    let validations = BlockingPool::new(CONCURRENT_VALIDATIONS);
    let certificate = warp::path!("certificate").and(warp::query()).and(credential).then(
        move |CertificateQuery { at }, body: Bytes| {
            let (verifier, validations) = (verifier.clone(), validations.clone());
            async move {
                let identified = validations.run(move || identify(&verifier, &body, at)).await;
                identified.unwrap_or_else(|_| error_response(StatusCode::SERVICE_UNAVAILABLE, "the validation failed"))
            }
        },
    );
    let token = warp::path!("clusters" / String / "token").and(credential).map(move |cluster: String, token: Bytes| {
        let is_valid = cluster_keys(&cluster).is_some_and(|keys| is_signed_by(&String::from_utf8_lossy(&token), &keys));
        if is_valid { StatusCode::NO_CONTENT } else { StatusCode::FORBIDDEN }
    });
    let verifying = issuers.clone();
    let oidc_token = warp::path!("issuers" / usize / "verify").and(credential).map(move |index, token: Bytes| {
        match verifying.has_signed(index, &String::from_utf8_lossy(&token)) {
            Some(true) => StatusCode::NO_CONTENT,
            Some(false) => StatusCode::FORBIDDEN,
            None => StatusCode::SERVICE_UNAVAILABLE,
        }
    });
    let (evaluating, evaluations) = (issuers.clone(), BlockingPool::new(CONCURRENT_EVALUATIONS));
    let request = warp::body::content_length_limit(MAX_EVALUATION_BYTES).and(warp::body::json());
    let expressions = warp::path!("issuers" / usize / "evaluate")
        .and(request)
        .then(move |index, request| evaluate(evaluating.clone(), index, request, evaluations.clone()));
    let report = warp::body::content_length_limit(MAX_ACTIVITY_REPORT_BYTES).and(warp::body::json());
    let activity = warp::path!("activity").and(report).map(move |report| json(&activity.record(report)));
    let refresh =
        warp::path!("issuers" / usize / "refresh").then(move |index| refresh(issuers.clone(), index, applied.clone()));
    spawn(
        "callout server",
        warp::serve(warp::post().and(certificate.or(token).or(oidc_token).or(expressions).or(activity).or(refresh)))
            .incoming(listener)
            .run(),
    );
    Ok(())
}

fn identify(verifier: &CurrentVerifier, encoded_chain: &[u8], at: Option<u64>) -> Response {
    let Some(verifier) = verifier.borrow().clone() else {
        return error_response(StatusCode::SERVICE_UNAVAILABLE, "the client CAs are not known yet");
    };
    let refuse = |refusal: Refusal| with_status(json(&refusal), StatusCode::FORBIDDEN).into_response();
    let Ok(chain) = read_chain(percent_encoding::percent_decode(encoded_chain).collect::<Vec<u8>>()) else {
        return refuse(ClientCertError::Malformed.into());
    };
    let at = at.and_then(|at| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(at)));
    match verifier.identify(&chain, at.unwrap_or_else(SystemTime::now)) {
        Ok(caller) => json(&caller).into_response(),
        Err(refusal) => refuse(refusal),
    }
}

async fn evaluate(issuers: Issuers, index: usize, request: EvaluationRequest, pool: BlockingPool) -> Response {
    let token = match issuers.verify(index, request) {
        Ok(token) => token,
        Err(Unverified::BadSignature) => return StatusCode::FORBIDDEN.into_response(),
        Err(Unverified::NoKeys) => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
    };
    match pool.run(move || issuers.evaluate(token)).await {
        Ok(Ok(user)) => json(&user).into_response(),
        Ok(Err(error)) => error_response(StatusCode::UNPROCESSABLE_ENTITY, error),
        Err(_) => error_response(StatusCode::INTERNAL_SERVER_ERROR, "the evaluation failed"),
    }
}

async fn refresh(issuers: Issuers, index: usize, applied: ConfigApplied) -> Response {
    let refreshed = async {
        let is_fresh = issuers.refresh(index).await?;
        applied().await;
        Some(is_fresh)
    };
    match tokio::time::timeout(REFRESH_TIMEOUT, refreshed).await {
        Ok(Some(true)) => StatusCode::NO_CONTENT.into_response(),
        Ok(None) => error_response(StatusCode::NOT_FOUND, "there is no such issuer"),
        Ok(Some(false)) | Err(_) => {
            error_response(StatusCode::SERVICE_UNAVAILABLE, "the issuer's keys cannot be fetched")
        }
    }
}

fn error_response(status: StatusCode, reason: impl ToString) -> Response {
    with_status(reason.to_string(), status).into_response()
}
