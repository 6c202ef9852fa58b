//! The agent's server on the control channel: returns `AgentStatus`, and applies `AgentConfigUpdate`s.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use anyhow::Context;
use bytes::Bytes;
use futures::{TryFutureExt, future::BoxFuture};
use http::{Response, StatusCode};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use spokegate_api::{AgentInfo, MAX_STATUS_BYTES, format, json_size};
use spokegate_control::{
    agent_identity::{ApplyContext, StoredIdentity},
    join_token::JoinToken,
    messages::{AgentConfigUpdate, AgentStatus, ENROLLED_ALPN, JOIN_ALPN, MAX_CONFIG_BYTES, PATH},
    roles::{HeldRoles, Roles},
};
use spokegate_pki::mtls::{PeerVerifier, TlsIdentity, TrustRoots};
use spokegate_services::ServicePolicy;
use spokegate_storage::fleet_ca;
use spokegate_supervisor::{Backoff, spawn_isolated};
use spokegate_types::names::Role;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;
use warp::Filter;

use crate::{
    api_server_probe::ProbeError,
    cluster_info::InfoReceiver,
    enrolment::{
        state::{AgentCredentials, AgentState, EnrolmentConfig},
        store::{IdentityStore, StoredSecrets},
    },
    role_bindings::ReportReceiver,
    services::Resolved,
};

/// With the direct transport anyone can connect, so unauthenticated handshakes are limited in time and number.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 256;
/// The leader opens one at a time. Further ones are closed.
const MAX_SESSIONS: usize = 64;
const SESSION_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a response waits for the watch to observe the write.
const WATCH_SYNC_TIMEOUT: Duration = Duration::from_secs(5);
/// An unresponsive Envoy must not block a renewal.
const READINESS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a response waits for the bindings, which saves the hub a second session.
const BINDING_TIMEOUT: Duration = Duration::from_secs(1);
/// The share of an `AgentStatus` that its other fields leave free.
const MAX_PROBLEM_BYTES: usize = MAX_STATUS_BYTES / 4;
const MAX_PROBLEMS: usize = 20;
const MAX_PROBLEM_CHARS: usize = 400;

/// The store's contents and the state derived from them.
pub type Snapshot = Option<(Arc<StoredSecrets>, Arc<AgentState>)>;

/// Returns why the rest of the pod cannot serve requests, if it cannot.
pub type ReadinessCheck = Arc<dyn Fn() -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>;

pub struct ControlServer<S> {
    pub readiness_check: ReadinessCheck,
    pub store: Arc<S>,
    pub configured: Arc<EnrolmentConfig>,
    pub snapshot: watch::Receiver<Snapshot>,
    pub info: InfoReceiver,
    pub resolved: watch::Receiver<Arc<Resolved>>,
    pub role_report: ReportReceiver,
    pub join_token: watch::Receiver<Option<JoinToken>>,
    /// How many sessions the hub has opened.
    pub sessions: AtomicU64,
}

/// A connection from the hub, and the credentials that the agent presented on it.
struct Connection {
    stream: TlsStream<UnixStream>,
    joining: bool,
    credentials: AgentCredentials,
}

impl AgentCredentials {
    pub fn tls_identity(&self) -> Result<TlsIdentity, rustls::Error> {
        TlsIdentity::new([&self.certificate], &self.key)
    }

    pub fn hub_verifier(&self) -> PeerVerifier {
        let advice = match self.certificate.role {
            Some(Role::Join(..)) => "the join bundle or hub.ca is wrong: it is from another hub, or from a dropped CA",
            _ => "this is another hub, or its CA was replaced by force; run `spokegate join --again` for a new bundle",
        };
        PeerVerifier::hub(Role::HubControl, TrustRoots::new(&self.trust), advice)
    }
}

impl<S: IdentityStore> ControlServer<S> {
    pub async fn serve(self: Arc<Self>, listener: UnixListener) {
        let (mut handshakes, mut backoff) = (VecDeque::<AbortOnDropHandle<()>>::new(), Backoff::for_api_server());
        let sessions = Arc::new(Semaphore::new(MAX_SESSIONS));
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                backoff.wait().await;
                continue;
            };
            handshakes.retain(|handshake| !handshake.is_finished());
            // Evict the oldest, or stalled connections could lock the hub out.
            if handshakes.len() >= MAX_HANDSHAKES {
                handshakes.pop_front();
            }
            let (server, sessions) = (self.clone(), sessions.clone());
            handshakes.push_back(AbortOnDropHandle::new(spawn_isolated(async move {
                match timeout(HANDSHAKE_TIMEOUT, server.handshake(stream)).await {
                    Ok(Ok(connection)) => {
                        let Ok(permit) = sessions.try_acquire_owned() else { return };
                        spawn_isolated(
                            async move { (timeout(SESSION_TIMEOUT, server.session(connection)).await, permit) },
                        );
                    }
                    Ok(Err(error)) => tracing::debug!("a control handshake failed: {error:#}"),
                    Err(_) => {}
                }
            })));
        }
    }

    async fn handshake(&self, stream: UnixStream) -> anyhow::Result<Connection> {
        let start = LazyConfigAcceptor::new(Default::default(), stream).await?;
        let joining = start.client_hello().alpn().is_some_and(|mut names| names.any(|name| name == JOIN_ALPN));
        let (_, state) = self.snapshot()?;
        let credentials = select_credentials(&state, joining).context("the agent has no such certificate")?.clone();
        let mut config = credentials.tls_identity()?.server_config(credentials.hub_verifier())?;
        config.alpn_protocols = vec![if joining { JOIN_ALPN } else { ENROLLED_ALPN }.into()];
        Ok(Connection { stream: start.into_stream(Arc::new(config)).await?, joining, credentials })
    }

    async fn session(self: Arc<Self>, Connection { stream, joining, credentials }: Connection) -> hyper::Result<()> {
        let (server, session) = (self.clone(), self.sessions.fetch_add(1, Relaxed) + 1);
        let status = warp::get().then(move || {
            let server = server.clone();
            let join_token = server.join_token.borrow().clone().filter(|_| joining);
            async move { respond(server.status().await.map(|status| AgentStatus { join_token, ..status })) }
        });
        let body = warp::body::content_length_limit(MAX_CONFIG_BYTES as u64).and(warp::body::bytes());
        let config =
            warp::put().and(body).then(move |body: Bytes| {
                let (server, credentials) = (self.clone(), credentials.clone());
                async move {
                    respond(server.apply(&body, session, joining, &credentials).and_then(|()| server.status()).await)
                }
            });
        let routes = warp::path(&PATH[1..]).and(warp::path::end()).and(status.or(config));
        let service = TowerToHyperService::new(warp::service(routes));
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
    }

    fn snapshot(&self) -> anyhow::Result<(Arc<StoredSecrets>, Arc<AgentState>)> {
        self.snapshot.borrow().clone().context("the agent has no key yet")
    }

    fn info(&self) -> anyhow::Result<Arc<AgentInfo>> {
        self.info.borrow().synced().cloned().context("the agent has not read its cluster's UID yet")
    }

    async fn status(&self) -> anyhow::Result<AgentStatus> {
        let readiness = timeout(READINESS_TIMEOUT, (self.readiness_check)())
            .await
            .unwrap_or_else(|_| Err(anyhow::anyhow!("Envoy does not answer")));
        let truncate = |text: &String| text.chars().take(MAX_PROBLEM_CHARS).collect();
        let ((_, state), resolved) = (self.snapshot()?, self.resolved.borrow().clone());
        let info = self.info()?;
        // A config stored in another cluster is ignored, so a hub that accepts this cluster resends it.
        let identity = state.identity.as_ref().filter(|identity| identity.cluster_uid == info.cluster_uid);
        let config = identity.map(|identity| &identity.config);
        let policy_error = config.and_then(|config| service_policy(config).err()).map(|error| error.to_string());
        let mut problems: Vec<String> =
            policy_error.iter().chain(&resolved.problems).take(MAX_PROBLEMS).map(truncate).collect();
        while json_size(&problems) > MAX_PROBLEM_BYTES {
            problems.pop();
        }
        let digest = config.map_or_else(|| Roles::default().digest(), |config| config.roles.digest());
        let roles = Some(self.held_roles(digest).await);
        let probe_error = readiness.as_ref().err().and_then(|error| error.downcast_ref());
        Ok(AgentStatus {
            agent_version: env!("CARGO_PKG_VERSION").into(),
            signing_request: state.key.signing_request()?,
            config_digest: config.map(|config| config.digest.clone()),
            config_version: Some(StoredIdentity::config_version(state.identity.as_ref())),
            clock: SystemTime::now(),
            problems,
            unready_reason: probe_error.map(ProbeError::reason).unwrap_or_default(),
            unready: readiness.err().map(|error| truncate(&format!("{error:#}"))),
            agent: AgentInfo::clone(&info),
            roles,
            join_token: None,
        })
    }

    async fn held_roles(&self, digest: String) -> HeldRoles {
        let mut reports = self.role_report.clone();
        let current = async {
            let held = reports.wait_for(|held| held.as_ref().is_some_and(|held| held.digest == digest)).await.ok()?;
            held.as_ref()?.report.clone()
        };
        let report = timeout(BINDING_TIMEOUT, current).await.ok().flatten();
        HeldRoles { digest, report }
    }

    async fn apply(
        &self,
        body: &[u8],
        session: u64,
        joining: bool,
        presented: &AgentCredentials,
    ) -> anyhow::Result<()> {
        // A later leader that found the agent up to date has left the version as it was.
        anyhow::ensure!(session == self.sessions.load(Relaxed), "the hub has opened a later control session");
        let config: AgentConfigUpdate = format::read(body).context("cannot read the hub's config update")?;
        let (stored, state) = self.snapshot()?;
        // The hub was verified against the handshake's CAs, which may have been dropped since.
        let current = select_credentials(&state, joining);
        anyhow::ensure!(current == Some(presented), "the agent's certificate changed meanwhile");
        let join_request = state.join_request.as_ref().ok().filter(|_| joining);
        let issued_at = config.certificate.as_ref().map(|certificate| certificate.issued_at());
        let context = ApplyContext {
            cluster: &self.configured.cluster,
            cluster_uid: self.info()?.cluster_uid.clone(),
            key: state.key.public(),
            current: state.identity.as_ref(),
            configured_cas: self.configured.cas.iter().map(fleet_ca::id).collect(),
            joining: join_request.map(|join_request| {
                let join_issued_at =
                    issued_at.filter(|_| !join_request.by_bundle).unwrap_or(presented.certificate.issued_at());
                (join_issued_at, &join_request.addresses[..])
            }),
        };
        let identity = context.apply(config).map_err(anyhow::Error::msg)?;
        let text = String::from_utf8(format::write(&identity))?;
        self.store.save(&stored, &state.key, Some(text.clone())).await?;
        if joining {
            tracing::info!(cluster = %self.configured.cluster, "joined the hub");
        }
        let mut snapshot = self.snapshot.clone();
        let observed = snapshot
            .wait_for(|snapshot| snapshot.as_ref().is_some_and(|(stored, _)| stored.identity.as_ref() == Some(&text)));
        timeout(WATCH_SYNC_TIMEOUT, observed)
            .await
            .context("the config update is stored, but the watch has not observed it yet")??;
        Ok(())
    }
}

fn select_credentials(state: &AgentState, joining: bool) -> Option<&AgentCredentials> {
    if joining {
        state.join_request.as_ref().ok().map(|request| &request.credentials)
    } else {
        state.enrolled.as_ref().ok()
    }
}

fn respond(result: anyhow::Result<AgentStatus>) -> Response<Vec<u8>> {
    let (status, body) = match result {
        Ok(status) => (StatusCode::OK, format::write(&status)),
        Err(error) => {
            tracing::warn!("a control channel request failed: {error:#}");
            (StatusCode::CONFLICT, format!("{error:#}").into_bytes())
        }
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
}

#[derive(Debug, thiserror::Error)]
#[error("the agent exposes nothing, as it cannot read what the hub sent ({0}); upgrade it")]
pub(crate) struct ServicePolicyError(serde_json::Error);

pub(crate) fn service_policy(config: &AgentConfigUpdate) -> Result<ServicePolicy, ServicePolicyError> {
    serde::Deserialize::deserialize(&config.service_policy).map_err(ServicePolicyError)
}

#[cfg(test)]
mod tests;
