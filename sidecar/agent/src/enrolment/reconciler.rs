//! Keeps the agent's tunnels, credentials and readiness in step with its stored identity.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use prometheus_client::registry::Registry;
use spokegate_api::{agent_info::AgentInfo, cluster_uid::WrongCluster, settings::AgentSettings};
use spokegate_control::{agent_identity::StoredIdentity, expiry_metric::ExpiryMetric};
use spokegate_k8s::reflector::SyncState;
use spokegate_pki::{credentials::MtlsCredentials, issue::PrivateKey};
use spokegate_services::ServicePolicy;
use spokegate_supervisor::{
    backoff::Backoff,
    channel::{changed, latest, publish},
    clock::sleep_until,
};
use spokegate_tunnel::{Hello, Proxy};
use tokio::{net::UnixListener, sync::watch};

use super::{
    state::{AgentState, Configured},
    store::{IdentityStore, StoredSecrets},
};
use crate::{
    cluster_info::InfoReceiver,
    control_server::{Control, ReadinessCheck, View, service_policy},
    dialer::{Dialler, RawDial, Wiring},
    readiness_watch,
    services::Resolved,
};

/// An agent that the Spoke knows by its key applies again once its tunnels have failed this long.
/// A hub that only restarts is usually back sooner.
const PATIENCE: Duration = Duration::from_secs(10);
/// The answer to the orders of a join still travels on the tunnel that they end.
const JOIN_TUNNEL_GRACE: Duration = Duration::from_secs(10);

pub struct EnrolmentInputs<S> {
    pub store: S,
    pub settings: Arc<AgentSettings>,
    pub info: InfoReceiver,
    /// The Unix socket on which to serve control.
    pub control: PathBuf,
    /// The agent's Envoy.
    pub data: SocketAddr,
    pub service_policy: watch::Sender<Option<Arc<ServicePolicy>>>,
    pub resolved: watch::Receiver<Arc<Resolved>>,
    pub raw: RawDial,
    pub readiness_check: ReadinessCheck,
}

#[derive(Clone)]
pub struct EnrolmentHandle {
    /// `None` until the cluster has joined.
    pub credentials: watch::Receiver<Option<Arc<MtlsCredentials>>>,
    pub readiness: watch::Receiver<Result<(), String>>,
    pub tunnel: spokegate_tunnel::AgentTransport,
}

impl EnrolmentHandle {
    pub async fn drain(&self, grace: Duration) {
        self.tunnel.drain(grace).await;
    }
}

pub fn start_enrolment<S: IdentityStore>(
    inputs: EnrolmentInputs<S>,
    registry: &mut Registry,
) -> anyhow::Result<EnrolmentHandle> {
    let EnrolmentInputs { store, settings, info, control, data, service_policy, resolved, raw, readiness_check } =
        inputs;
    let (store, configured) = (Arc::new(store), Arc::new(Configured::new(&settings)?));
    let proxy = &settings.proxy;
    let proxy = Proxy::new(proxy.https_proxy.as_deref(), proxy.no_proxy.as_deref(), proxy.ca.as_deref())?;
    // A sidecar that was killed leaves its socket behind.
    let _ = std::fs::remove_file(&control);
    let listener = UnixListener::bind(&control).with_context(|| format!("cannot listen on {}", control.display()))?;

    let hello = watch::Sender::default();
    let wiring = Wiring { hello: hello.subscribe(), proxy, data, control, raw };
    let follower = Follower {
        member: Dialler::start(wiring.clone(), registry),
        applicant: None,
        failing_since: None,
        wiring,
        hello,
        info: info.clone(),
        store: store.clone(),
        configured: configured.clone(),
        view: watch::Sender::new(None),
        credentials: watch::Sender::new(None),
        service_policy,
        readiness: watch::Sender::new(Err("the agent's Secrets have not been read yet".into())),
        expiry: ExpiryMetric::register(registry),
    };
    let agent = EnrolmentHandle {
        credentials: follower.credentials.subscribe(),
        readiness: follower.readiness.subscribe(),
        tunnel: follower.member.tunnels.clone(),
    };
    let tunnels = agent.tunnel.clone();
    tunnels.set_serving(false);
    tokio::spawn(readiness_watch::keep_watch(
        readiness_check.clone(),
        move |now| tunnels.set_serving(now),
        follower.member.redialler(),
    ));
    tokio::spawn(readiness_watch::redial_on_change(info.clone(), follower.member.redialler()));
    tokio::spawn(
        Arc::new(Control { store, configured, view: follower.view.subscribe(), info, resolved, readiness_check })
            .serve(listener),
    );
    tokio::spawn(follower.run());
    Ok(agent)
}

/// Keeps tunnels, credentials and readiness in step with the store.
struct Follower<S> {
    store: Arc<S>,
    configured: Arc<Configured>,
    info: InfoReceiver,
    hello: watch::Sender<Hello>,
    wiring: Wiring,
    member: Dialler,
    /// Tunnels of its own, so that a bad join bundle cannot take down an agent that works.
    applicant: Option<Dialler>,
    failing_since: Option<SystemTime>,
    view: watch::Sender<View>,
    credentials: watch::Sender<Option<Arc<MtlsCredentials>>>,
    service_policy: watch::Sender<Option<Arc<ServicePolicy>>>,
    readiness: watch::Sender<Result<(), String>>,
    expiry: ExpiryMetric,
}

impl<S: IdentityStore> Follower<S> {
    async fn run(mut self) {
        let (mut contents, mut backoff) = (self.store.watch(), Backoff::for_api_server());
        loop {
            let stored = latest(&mut contents);
            self.member.status.mark_unchanged();
            self.applicant.iter_mut().for_each(|applicant| applicant.status.mark_unchanged());
            let outcome = match (stored, latest(&mut self.info)) {
                (_, SyncState::Failed(why)) => Err(anyhow::Error::msg(why)),
                (Some(stored), SyncState::Synced(info)) => self.follow(stored, &info).await,
                _ => Ok(None),
            };
            let wake = outcome.unwrap_or_else(|error| {
                self.say(Err(format!("{error:#}")));
                Some(backoff.next_deadline())
            });
            tokio::select! {
                () = changed(&mut contents) => backoff.reset(),
                () = changed(&mut self.info) => {}
                () = changed(&mut self.member.status) => {}
                Some(Ok(())) = async { Some(self.applicant.as_mut()?.status.changed().await) } => {}
                () = sleep_until(wake) => {}
            }
        }
    }

    /// Returns when to look again, if nothing changes before.
    async fn follow(&mut self, stored: Arc<StoredSecrets>, info: &AgentInfo) -> anyhow::Result<Option<SystemTime>> {
        let Some(key) = &stored.key else {
            return self.store.save(&stored, &PrivateKey::generate()?, None).await.map(|()| None);
        };
        let (now, earlier) = (SystemTime::now(), self.view.borrow().clone());
        let standing = AgentState::decide(&self.configured, &stored, key, earlier.as_ref().map(|view| &*view.1), now);
        let standing = Arc::new(standing.map_err(anyhow::Error::msg)?);
        publish(&self.hello, Hello { release: info.release, cluster_uid: info.cluster_uid.clone() });
        // The hub refuses such an agent's tunnels, but the other transports reach its Envoy without one.
        let accepted_in = standing.identity.as_ref().and_then(|identity| identity.cluster_uid.as_ref());
        let is_accepted = WrongCluster::check(&self.configured.cluster, accepted_in, info.cluster_uid.as_ref());
        self.announce(&standing, is_accepted.is_ok());
        let learned = standing.identity.iter().flat_map(StoredIdentity::addresses);
        self.member.follow(standing.member.as_ref().ok(), self.configured.addresses_with(learned))?;
        let held = earlier.as_ref().and_then(|view| view.1.identity.as_ref());
        let is_revoked = standing.identity.as_ref().is_some_and(|identity| identity.invalidates_connections(held));
        if is_revoked {
            self.member.tunnels.close_outdated();
        }
        self.view.send_replace(Some((stored, standing.clone())));

        let tunnels = self.member.status.borrow().clone();
        let works = standing.readiness(&self.configured, &tunnels, None).is_ok();
        self.failing_since = if works { None } else { self.failing_since.or(Some(now)) };
        let patience_ends = self.failing_since.map(|since| since + PATIENCE);
        let is_stuck = standing.member.is_err() || patience_ends.is_some_and(|end| now >= end);
        if let Some(application) = standing.application.as_ref().ok().filter(|by| by.by_bundle || is_stuck) {
            let start = || Dialler::start(self.wiring.clone(), &mut Registry::default());
            let applicant = self.applicant.get_or_insert_with(start);
            applicant.follow(Some(&application.papers), application.addresses.clone())?;
            if is_revoked {
                applicant.tunnels.close_outdated();
            }
        } else if let Some(applicant) = self.applicant.take() {
            tokio::spawn(async move {
                applicant.tunnels.drain(JOIN_TUNNEL_GRACE).await;
                drop(applicant);
            });
        }
        let applying = self.applicant.as_ref().map(|applicant| applicant.status.borrow().clone());
        let readiness = standing.readiness(&self.configured, &tunnels, applying.as_ref());
        self.say(readiness.and(is_accepted.map_err(|wrong| wrong.to_string())));
        Ok(standing.ends().into_iter().chain(patience_ends.filter(|end| *end > now)).min())
    }

    fn announce(&self, standing: &AgentState, is_accepted: bool) {
        let identity = standing.identity.as_ref();
        let credentials =
            |held: &StoredIdentity| MtlsCredentials::new(&held.certificate, &standing.key, &held.config.trust);
        publish(&self.credentials, identity.filter(|_| is_accepted).map(credentials).map(Arc::new));
        publish(
            &self.service_policy,
            identity.map(|identity| Arc::new(service_policy(&identity.config).unwrap_or_default())),
        );
        self.expiry.set("agent", identity.map(|identity| identity.certificate.not_after));
        self.expiry.set("ca", identity.and_then(|identity| identity.config.trust.iter().map(|ca| ca.not_after).min()));
    }

    fn say(&self, readiness: Result<(), String>) {
        if publish(&self.readiness, readiness.clone()) {
            match readiness {
                Ok(()) => tracing::info!("the agent is a working member of the fleet"),
                Err(why) => tracing::warn!("{why}"),
            }
        }
    }
}
