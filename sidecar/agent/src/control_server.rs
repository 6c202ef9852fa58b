//! The agent's end of control.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use bytes::Bytes;
use futures::{TryFutureExt, future::BoxFuture};
use http::{Response, StatusCode};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use spokegate_api::{
    agent_info::{AgentInfo, MAX_STATUS_BYTES, json_size},
    format,
};
use spokegate_control::{
    agent_identity::ApplyContext,
    messages::{AgentConfigUpdate, AgentStatus, ENROLLED_ALPN, JOIN_ALPN, MAX_CONFIG_BYTES, PATH},
};
use spokegate_pki::mtls::{PeerVerifier, TlsIdentity, TrustRoots};
use spokegate_services::ServicePolicy;
use spokegate_storage::fleet_ca;
use spokegate_supervisor::backoff::Backoff;
use spokegate_types::names::Role;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::watch,
    time::timeout,
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;
use warp::Filter;

use crate::{
    cluster_info::InfoReceiver,
    enrolment::{
        state::{AgentState, Configured, Papers},
        store::{IdentityStore, StoredSecrets},
    },
    services::Resolved,
};

/// With the direct transport anyone can connect, so a stranger gets little time and few places.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 256;
const SESSION_TIME: Duration = Duration::from_secs(60);
/// How long an answer waits for the watch to bring back what was stored.
const ECHO_TIME: Duration = Duration::from_secs(5);
/// A frozen Envoy must not hold up a renewal.
const ENVOY_TIME: Duration = Duration::from_secs(2);
/// The problems get what the rest of a report leaves.
const MAX_PROBLEM_BYTES: usize = MAX_STATUS_BYTES / 4;
const MAX_PROBLEMS: usize = 20;
const MAX_PROBLEM_CHARS: usize = 400;

/// The store's contents and what they come to, as one value.
pub type View = Option<(Arc<StoredSecrets>, Arc<AgentState>)>;

/// Says why the rest of the pod cannot serve requests, if it cannot.
pub type ReadinessCheck = Arc<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub struct Control<S> {
    pub readiness_check: ReadinessCheck,
    pub store: Arc<S>,
    pub configured: Arc<Configured>,
    pub view: watch::Receiver<View>,
    pub info: InfoReceiver,
    pub resolved: watch::Receiver<Arc<Resolved>>,
}

/// A connection from the hub, and what the agent showed on it.
struct Verified {
    stream: TlsStream<UnixStream>,
    joining: bool,
    papers: Papers,
}

impl Papers {
    pub fn shown(&self) -> Result<TlsIdentity, rustls::Error> {
        TlsIdentity::new([&self.certificate], &self.key)
    }

    pub fn hub(&self) -> PeerVerifier {
        let advice = match self.certificate.role {
            Some(Role::Join(..)) => "the join bundle or hub.ca is wrong: it is from another hub, or from a dropped CA",
            _ => "this is another hub, or its CA was replaced by force; run `spokegate join` for a new bundle",
        };
        PeerVerifier::hub(Role::HubControl, TrustRoots::new(&self.trust), advice)
    }
}

impl<S: IdentityStore> Control<S> {
    pub async fn serve(self: Arc<Self>, listener: UnixListener) {
        let (mut handshakes, mut backoff) = (VecDeque::<AbortOnDropHandle<()>>::new(), Backoff::for_api_server());
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                backoff.wait().await;
                continue;
            };
            handshakes.retain(|handshake| !handshake.is_finished());
            // The oldest goes, or connections that stall could keep the hub out.
            if handshakes.len() >= MAX_HANDSHAKES {
                handshakes.pop_front();
            }
            let control = self.clone();
            handshakes.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
                match timeout(HANDSHAKE_TIME, control.handshake(stream)).await {
                    Ok(Ok(verified)) => drop(tokio::spawn(timeout(SESSION_TIME, control.session(verified)))),
                    Ok(Err(error)) => tracing::debug!("a control handshake failed: {error:#}"),
                    Err(_) => {}
                }
            })));
        }
    }

    async fn handshake(&self, stream: UnixStream) -> anyhow::Result<Verified> {
        let start = LazyConfigAcceptor::new(Default::default(), stream).await?;
        let joining = start.client_hello().alpn().is_some_and(|mut names| names.any(|name| name == JOIN_ALPN));
        let (_, standing) = self.view()?;
        let papers = papers(&standing, joining).context("the agent has no such certificate")?.clone();
        let mut config = papers.shown()?.server_config(papers.hub())?;
        config.alpn_protocols = vec![if joining { JOIN_ALPN } else { ENROLLED_ALPN }.into()];
        Ok(Verified { stream: start.into_stream(Arc::new(config)).await?, joining, papers })
    }

    async fn session(self: Arc<Self>, Verified { stream, joining, papers }: Verified) -> hyper::Result<()> {
        let control = self.clone();
        let report = warp::get().then(move || {
            let control = control.clone();
            async move { answer(control.report().await) }
        });
        let body = warp::body::content_length_limit(MAX_CONFIG_BYTES as u64).and(warp::body::bytes());
        let config = warp::put().and(body).then(move |body: Bytes| {
            let (control, papers) = (self.clone(), papers.clone());
            async move { answer(control.apply(&body, joining, &papers).and_then(|()| control.report()).await) }
        });
        let routes = warp::path(&PATH[1..]).and(warp::path::end()).and(report.or(config));
        let service = TowerToHyperService::new(warp::service(routes));
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
    }

    fn view(&self) -> anyhow::Result<(Arc<StoredSecrets>, Arc<AgentState>)> {
        self.view.borrow().clone().context("the agent has no key yet")
    }

    fn info(&self) -> anyhow::Result<Arc<AgentInfo>> {
        self.info.borrow().synced().cloned().context("the agent has not read its cluster's UID yet")
    }

    async fn report(&self) -> anyhow::Result<AgentStatus> {
        let readiness_check =
            timeout(ENVOY_TIME, (self.readiness_check)()).await.unwrap_or_else(|_| Err("Envoy does not answer".into()));
        let clip = |text: &String| text.chars().take(MAX_PROBLEM_CHARS).collect();
        let ((_, standing), resolved) = (self.view()?, self.resolved.borrow().clone());
        let info = self.info()?;
        // Orders from another cluster count as none, so a hub that accepts this one sends them again.
        let identity = standing.identity.as_ref().filter(|identity| identity.cluster_uid == info.cluster_uid);
        let config = identity.map(|identity| &identity.config);
        let unread = config.and_then(|config| service_policy(config).err());
        let mut problems: Vec<String> = unread.iter().chain(&resolved.problems).take(MAX_PROBLEMS).map(clip).collect();
        while json_size(&problems) > MAX_PROBLEM_BYTES {
            problems.pop();
        }
        Ok(AgentStatus {
            agent_version: env!("CARGO_PKG_VERSION").into(),
            signing_request: standing.key.signing_request()?,
            config_digest: config.map(|config| config.digest.clone()),
            clock: SystemTime::now(),
            problems,
            unready: readiness_check.as_ref().err().map(clip),
            agent: AgentInfo::clone(&info),
        })
    }

    async fn apply(&self, body: &[u8], joining: bool, shown: &Papers) -> anyhow::Result<()> {
        let config: AgentConfigUpdate = format::read(body).context("cannot read the hub's orders")?;
        let (stored, standing) = self.view()?;
        // The hub was verified by the trust of the handshake, which may have been dropped since.
        anyhow::ensure!(papers(&standing, joining) == Some(shown), "the agent's certificate changed meanwhile");
        let application = standing.application.as_ref().ok().filter(|_| joining);
        let signed = config.certificate.as_ref().map(|certificate| certificate.issued_at());
        let context = ApplyContext {
            cluster: &self.configured.cluster,
            cluster_uid: self.info()?.cluster_uid.clone(),
            key: standing.key.public(),
            current: standing.identity.as_ref(),
            configured_cas: self.configured.cas.iter().map(fleet_ca::id).collect(),
            joining: application.map(|application| {
                let join_issued_at = signed.filter(|_| !application.by_bundle).unwrap_or(shown.certificate.issued_at());
                (join_issued_at, &application.addresses[..])
            }),
        };
        let identity = context.apply(config).map_err(anyhow::Error::msg)?;
        let text = String::from_utf8(format::write(&identity))?;
        self.store.save(&stored, &standing.key, Some(text.clone())).await?;
        if joining {
            tracing::info!(cluster = %self.configured.cluster, "joined the hub");
        }
        let mut view = self.view.clone();
        let echo =
            view.wait_for(|view| view.as_ref().is_some_and(|(stored, _)| stored.identity.as_ref() == Some(&text)));
        timeout(ECHO_TIME, echo).await.context("the orders are stored, but the watch has not shown them yet")??;
        Ok(())
    }
}

fn papers(standing: &AgentState, joining: bool) -> Option<&Papers> {
    if joining { standing.application.as_ref().ok().map(|by| &by.papers) } else { standing.member.as_ref().ok() }
}

fn answer(report: anyhow::Result<AgentStatus>) -> Response<Vec<u8>> {
    let (status, body) = match report {
        Ok(report) => (StatusCode::OK, format::write(&report)),
        Err(error) => {
            tracing::warn!("cannot do what the hub asks: {error:#}");
            (StatusCode::CONFLICT, format!("{error:#}").into_bytes())
        }
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
}

pub(crate) fn service_policy(config: &AgentConfigUpdate) -> Result<ServicePolicy, String> {
    serde::Deserialize::deserialize(&config.service_policy)
        .map_err(|why| format!("the agent exposes nothing, as it cannot read what the hub sent ({why}); upgrade it"))
}
