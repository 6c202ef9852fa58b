//! Checks that a caller's request would reach the API server and be impersonated.
//!
//! The probe is a `GET /version` with the credential and the kinds of header that a caller's request gets. It writes
//! nothing, and the usual audit policies leave that path out.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Request, header};
use spokegate_control::messages::UnreadyReason;
use spokegate_k8s::{ApiServerConfig, BearerToken};
use spokegate_supervisor::{Backoff, Readiness, changed, latest, publish, sleep, spawn};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::tokens::Impersonator;

/// The agent chart lets the impersonator act as this user, also with `identity.impersonateOnly`.
const PROBE_USER: &str = "spokegate:probe";
pub(crate) const USER_AGENT: &str = "spokegate-probe";
/// Also how long the API server may reject a token before the agent replaces it.
const PROBE_INTERVAL: Duration = Duration::from_secs(4);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// Two timeouts. A shorter failure may be the restart of one API server of several.
const FAILURE_THRESHOLD: Duration = Duration::from_secs(7);

/// The text must not vary while the cause lasts, since each change is a write of the Spoke's status.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProbeError {
    #[error("its API server has not been probed yet")]
    Pending,
    #[error("its API server does not answer within {} s", PROBE_TIMEOUT.as_secs())]
    Timeout,
    #[error("it cannot connect to its API server: {0}")]
    Unreachable(String),
    #[error("its API server answers {0} to GET /version")]
    ServerError(u16),
    #[error("{0}")]
    NoToken(String),
    #[error("its API server rejects a new token of the impersonator's ServiceAccount")]
    TokenRejected,
    #[error("it cannot impersonate callers: {0}; `helm upgrade` of the agent restores its RBAC")]
    Forbidden(String),
}

impl ProbeError {
    pub fn reason(&self) -> UnreadyReason {
        match self {
            Self::Pending => UnreadyReason::Pod,
            Self::Timeout | Self::Unreachable(_) | Self::ServerError(_) => UnreadyReason::ApiServer,
            Self::NoToken(_) | Self::TokenRejected | Self::Forbidden(_) => UnreadyReason::Impersonation,
        }
    }
}

/// One result, in the forms that the control channel and the pod's readiness take.
pub struct ApiServerHealth {
    pub result: watch::Receiver<Result<(), ProbeError>>,
    pub readiness: Readiness,
}

/// Without an impersonator, it checks only that the API server answers.
pub fn start(
    mut api: watch::Receiver<Arc<ApiServerConfig>>,
    mut impersonator: Option<Impersonator>,
) -> ApiServerHealth {
    let result = watch::Sender::new(Err(ProbeError::Pending));
    let readiness = watch::Sender::new(Err(ProbeError::Pending.to_string()));
    let health = ApiServerHealth { result: result.subscribe(), readiness: readiness.subscribe() };
    spawn("API server probe", async move {
        let (mut failing_since, mut backoff) = (None, Backoff::new(Duration::from_millis(100), PROBE_INTERVAL / 4));
        loop {
            let (start, token) = (Instant::now(), impersonator.as_mut().map(|it| latest(&mut it.token)));
            let api = latest(&mut api);
            let outcome = probe(&api, token).await;
            if let (Err(ProbeError::TokenRejected), Some(impersonator)) = (&outcome, &impersonator) {
                impersonator.rejected.notify_one();
            }
            let lacks_token = matches!(outcome, Err(ProbeError::NoToken(_)));
            let delay = if outcome.is_ok() { PROBE_INTERVAL } else { backoff.next_delay() };
            failing_since = outcome.is_err().then(|| failing_since.unwrap_or(start));
            let is_settled = failing_since.is_none_or(|since: Instant| since.elapsed() >= FAILURE_THRESHOLD);
            let is_reported_failing = result.borrow().is_err();
            if outcome.is_ok() {
                backoff.reset();
            }
            if (is_settled || is_reported_failing) && publish(&result, outcome.clone()) {
                outcome.iter().for_each(|()| tracing::info!("requests reach the API server"));
                let text = outcome.map_err(|error| error.to_string());
                text.as_ref().err().inspect(|cause| tracing::warn!("the agent cannot serve: {cause}"));
                readiness.send_modify(|current| *current = text);
            }
            let new_token = async {
                match impersonator.as_mut().filter(|_| lacks_token) {
                    Some(impersonator) => changed(&mut impersonator.token).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = sleep(delay) => {}
                () = new_token => {}
            }
        }
    });
    health
}

/// `token` is the impersonator's, or why it has none.
async fn probe(api: &ApiServerConfig, token: Option<Result<BearerToken, String>>) -> Result<(), ProbeError> {
    let request = Request::get("/version").header(header::USER_AGENT, USER_AGENT);
    let Some(Ok(token)) = token else {
        send(api, request, &api.token).await?;
        return token.and_then(Result::err).map_or(Ok(()), |cause| Err(ProbeError::NoToken(cause)));
    };
    let request = request
        .header("impersonate-user", PROBE_USER)
        .header("impersonate-group", "system:authenticated")
        .header("impersonate-uid", "probe")
        .header("impersonate-extra-spokegate.io%2fcluster", "probe");
    match send(api, request, &token).await? {
        Some(status) if status.code == 401 => Err(ProbeError::TokenRejected),
        // A refusal of the path itself names no kind, and comes after the impersonation.
        Some(status) if status.code == 403 && status.details.as_ref().is_some_and(|it| !it.kind.is_empty()) => {
            Err(ProbeError::Forbidden(status.message))
        }
        _ => Ok(()),
    }
}

/// Returns the Status of a 4xx. Each probe has a connection of its own, as a caller's request may need a new one.
async fn send(
    api: &ApiServerConfig,
    request: http::request::Builder,
    token: &BearerToken,
) -> Result<Option<Box<kube::core::Status>>, ProbeError> {
    let exchange = async {
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.expose()))?;
        authorization.set_sensitive(true);
        let request = request.header(header::AUTHORIZATION, authorization).body(Vec::new())?;
        match api.anonymous_client()?.request_text(request).await {
            Ok(_) => anyhow::Ok(None),
            Err(kube::Error::Api(status)) => Ok(Some(status)),
            Err(error) => Err(error.into()),
        }
    };
    match timeout(PROBE_TIMEOUT, exchange).await {
        Err(_) => Err(ProbeError::Timeout),
        Ok(Err(error)) => Err(ProbeError::Unreachable(error.root_cause().to_string())),
        Ok(Ok(Some(status))) if status.code >= 500 => Err(ProbeError::ServerError(status.code)),
        Ok(Ok(status)) => Ok(status),
    }
}
