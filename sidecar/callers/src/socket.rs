//! What the filter asks the sidecar, through Envoy, on a Unix socket.

use std::{
    io,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use spokegate_pki::bundle::read_chain;
use tokio::{net::UnixListener, sync::watch};
use warp::{
    Filter,
    http::StatusCode,
    reply::{Reply, Response, json, with_status},
};

use crate::{Applied, client_ca::Judge, oidc::Issuers};

/// BoringSSL takes a chain of 100 KiB, which PEM and percent-encoding make longer by half.
const LARGEST_CHAIN: u64 = 256 * 1024;
/// The caller is owed its 503 within five seconds.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(3);

type CurrentJudge = watch::Receiver<Option<Arc<Judge>>>;

pub fn serve(path: &Path, judge: CurrentJudge, issuers: Issuers, applied: Applied) -> io::Result<()> {
    // A sidecar that was killed leaves its socket behind.
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = UnixListener::bind(path)?;
    let certificate = warp::path!("certificate")
        .and(warp::body::content_length_limit(LARGEST_CHAIN))
        .and(warp::body::bytes())
        .map(move |body: warp::hyper::body::Bytes| identify(&judge, &body));
    let refresh =
        warp::path!("issuers" / usize / "refresh").then(move |index| refresh(issuers.clone(), index, applied.clone()));
    tokio::spawn(warp::serve(warp::post().and(certificate.or(refresh))).incoming(listener).run());
    Ok(())
}

fn identify(judge: &CurrentJudge, encoded_chain: &[u8]) -> Response {
    let Some(judge) = judge.borrow().clone() else {
        return refuse(StatusCode::SERVICE_UNAVAILABLE, "the client CAs are not known yet");
    };
    let Ok(chain) = read_chain(percent_encoding::percent_decode(encoded_chain).collect::<Vec<u8>>()) else {
        return refuse(StatusCode::FORBIDDEN, "the client certificate cannot be parsed");
    };
    match judge.identify(&chain, SystemTime::now()) {
        Ok(caller) => json(&caller).into_response(),
        Err(refusal) => refuse(StatusCode::FORBIDDEN, refusal),
    }
}

async fn refresh(issuers: Issuers, index: usize, applied: Applied) -> Response {
    let refreshed = async {
        let is_fresh = issuers.refresh(index).await?;
        applied().await;
        Some(is_fresh)
    };
    match tokio::time::timeout(REFRESH_TIMEOUT, refreshed).await {
        Ok(Some(true)) => StatusCode::NO_CONTENT.into_response(),
        Ok(None) => refuse(StatusCode::NOT_FOUND, "there is no such issuer"),
        Ok(Some(false)) | Err(_) => refuse(StatusCode::SERVICE_UNAVAILABLE, "the issuer's keys cannot be fetched"),
    }
}

fn refuse(status: StatusCode, reason: impl ToString) -> Response {
    with_status(reason.to_string(), status).into_response()
}
