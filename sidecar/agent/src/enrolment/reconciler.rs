//! Keeps the agent's tunnels, credentials and readiness in sync with its stored identity.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use prometheus_client::registry::Registry;
use spokegate_api::{AgentInfo, WrongCluster, settings::AgentSettings};
use spokegate_control::{agent_identity::StoredIdentity, expiry_metric::ExpiryMetric, roles::Roles};
use spokegate_k8s::SyncState;
use spokegate_pki::{credentials::MtlsCredentials, issue::PrivateKey};
use spokegate_services::ServicePolicy;
use spokegate_supervisor::{Backoff, Readiness, changed, latest, listen::listen_unix, publish, sleep_until, spawn};
use spokegate_tunnel::{AgentTransport, AgentTransportConfig, Hello, Proxy, RawDialPolicy, ReceiveBudget};
use tokio::sync::watch;

use super::{
    join_tunnels::JoinTunnels,
    state::{AgentState, EnrolmentConfig},
    store::{IdentityStore, StoredSecrets},
};
use crate::{
    cluster_info::InfoReceiver,
    control_server::{ControlServer, ReadinessCheck, Snapshot, service_policy},
    dialer::Dialer,
    readiness_watch,
    role_bindings::{self, RoleChannels},
    services::Resolved,
};

/// An agent whose public key is in its Spoke rejoins once its tunnels have failed this long.
/// A hub that only restarts is usually back sooner.
const REJOIN_DELAY: Duration = Duration::from_secs(10);

pub struct EnrolmentInputs<S> {
    pub store: S,
    pub settings: Arc<AgentSettings>,
    pub info: InfoReceiver,
    /// The Unix socket on which to serve the control channel.
    pub control: PathBuf,
    /// The agent's Envoy.
    pub data: SocketAddr,
    pub service_policy: watch::Sender<Option<Arc<ServicePolicy>>>,
    pub resolved: watch::Receiver<Arc<Resolved>>,
    pub roles: RoleChannels,
    pub raw: RawDialPolicy,
    pub readiness_check: ReadinessCheck,
    /// The part of `readiness_check` that has been confirmed already when it fails.
    pub api_server: Readiness,
    /// The ServiceAccounts of its namespace, if it may request join tokens.
    pub join_tokens: Option<Api<ServiceAccount>>,
}

#[derive(Clone)]
pub struct EnrolmentHandle {
    /// `None` until the cluster has joined.
    pub credentials: watch::Receiver<Option<Arc<MtlsCredentials>>>,
    pub readiness: Readiness,
    pub tunnel: AgentTransport,
}

pub fn start_enrolment<S: IdentityStore>(
    inputs: EnrolmentInputs<S>,
    registry: &mut Registry,
) -> anyhow::Result<EnrolmentHandle> {
    let EnrolmentInputs {
        store,
        settings,
        info,
        control,
        data,
        service_policy,
        resolved,
        roles: RoleChannels { roles, report: role_report },
        raw,
        readiness_check,
        api_server,
        join_tokens,
    } = inputs;
    let (store, configured) = (Arc::new(store), Arc::new(EnrolmentConfig::new(&settings)?));
    let proxy = &settings.proxy;
    let proxy = Proxy::new(proxy.https_proxy.as_deref(), proxy.no_proxy.as_deref(), proxy.ca.as_deref())?;
    let listener = listen_unix(&control)?;

    let hello = watch::Sender::default();
    let (tls, addresses) = (watch::channel(None).1, watch::channel(Arc::default()).1);
    let receive_budget = ReceiveBudget::new(settings.sidecar.max_unread_bytes());
    let dialer_config =
        AgentTransportConfig { tls, addresses, hello: hello.subscribe(), proxy, data, control, raw, receive_budget };
    let reconciler = Reconciler {
        dialer: Dialer::start(dialer_config.clone(), registry),
        join_tunnels: JoinTunnels::new(dialer_config, join_tokens),
        failing_since: None,
        hello,
        info: info.clone(),
        store: store.clone(),
        configured: configured.clone(),
        snapshot: watch::Sender::new(None),
        credentials: watch::Sender::new(None),
        service_policy,
        roles,
        readiness: watch::Sender::new(Err("the agent's Secrets have not been read yet".into())),
        expiry: ExpiryMetric::register(registry),
    };
    let agent = EnrolmentHandle {
        credentials: reconciler.credentials.subscribe(),
        readiness: reconciler.readiness.subscribe(),
        tunnel: reconciler.dialer.tunnels.clone(),
    };
    let tunnels = agent.tunnel.clone();
    tunnels.set_serving(false);
    let set_serving = move |serving| tunnels.set_serving(serving);
    let (probe, redial) = (readiness_check.clone(), reconciler.dialer.redial_fn());
    let (readiness_check, was_reported) = readiness_watch::reported(readiness_check);
    spawn("readiness watch", readiness_watch::run(probe, api_server, was_reported, set_serving, redial));
    spawn("cluster info watch", readiness_watch::redial_on_change(info.clone(), reconciler.dialer.redial_fn()));
    spawn("role report watch", role_bindings::redial_on_change(role_report.clone(), reconciler.dialer.redial_fn()));
    let snapshot = reconciler.snapshot.subscribe();
    let server = ControlServer {
        store,
        configured,
        snapshot,
        info,
        resolved,
        role_report,
        readiness_check,
        join_token: reconciler.join_tunnels.token(),
        sessions: 0.into(),
    };
    spawn("control server", Arc::new(server).serve(listener));
    spawn("enrolment reconciler", reconciler.run());
    Ok(agent)
}

struct Reconciler<S> {
    store: Arc<S>,
    configured: Arc<EnrolmentConfig>,
    info: InfoReceiver,
    hello: watch::Sender<Hello>,
    dialer: Dialer,
    join_tunnels: JoinTunnels,
    failing_since: Option<SystemTime>,
    snapshot: watch::Sender<Snapshot>,
    credentials: watch::Sender<Option<Arc<MtlsCredentials>>>,
    service_policy: watch::Sender<Option<Arc<ServicePolicy>>>,
    roles: watch::Sender<Option<Arc<Roles>>>,
    readiness: watch::Sender<Result<(), String>>,
    expiry: ExpiryMetric,
}

impl<S: IdentityStore> Reconciler<S> {
    async fn run(mut self) {
        let (mut contents, mut backoff) = (self.store.watch(), Backoff::for_api_server());
        loop {
            let stored = latest(&mut contents);
            self.dialer.status.mark_unchanged();
            self.join_tunnels.mark_status_unchanged();
            let outcome = match (stored, latest(&mut self.info)) {
                (_, SyncState::Failed(reason)) => Err(anyhow::Error::msg(reason)),
                (Some(stored), SyncState::Synced(info)) => self.reconcile(stored, &info).await,
                _ => Ok(None),
            };
            let requeue_at = outcome.unwrap_or_else(|error| {
                self.set_readiness(Err(format!("{error:#}")));
                Some(backoff.next_deadline())
            });
            tokio::select! {
                () = changed(&mut contents) => backoff.reset(),
                () = changed(&mut self.info) => {}
                () = changed(&mut self.dialer.status) => {}
                () = self.join_tunnels.changed() => {}
                () = sleep_until(requeue_at) => {}
            }
        }
    }

    /// Returns when to requeue, if nothing changes before.
    async fn reconcile(&mut self, stored: Arc<StoredSecrets>, info: &AgentInfo) -> anyhow::Result<Option<SystemTime>> {
        let Some(key) = &stored.key else {
            return self.store.save(&stored, &PrivateKey::generate()?, None).await.map(|()| None);
        };
        let (now, snapshot) = (SystemTime::now(), self.snapshot.borrow().clone());
        // Most reconciles follow a change of a tunnel. The identity holds the whole allowlist, which is slow to parse.
        let unchanged = snapshot.clone().filter(|(before, state)| {
            Arc::ptr_eq(before, &stored) && state.enrolled.is_ok() && state.next_expiry().is_some_and(|at| now < at)
        });
        let (is_unchanged, previous) = (unchanged.is_some(), snapshot.map(|(_, state)| state));
        let state = match unchanged {
            Some((_, state)) => state,
            None => Arc::new(AgentState::derive(&self.configured, &stored, key, previous.as_deref(), now)?),
        };
        let is_new_cluster =
            publish(&self.hello, Hello { release: info.release, cluster_uid: info.cluster_uid.clone() });
        // The hub refuses such an agent's tunnels, but the other transports reach its Envoy without one.
        let accepted_in = state.identity.as_ref().and_then(|identity| identity.cluster_uid.as_ref());
        let is_accepted = WrongCluster::check(&self.configured.cluster, accepted_in, info.cluster_uid.as_ref());
        if !is_unchanged || is_new_cluster {
            self.publish_identity(&state, is_accepted.is_ok());
        }
        let learned = state.identity.iter().flat_map(StoredIdentity::addresses);
        self.dialer.update(state.enrolled.as_ref().ok(), self.configured.addresses_with(learned))?;
        let previous_identity = previous.as_ref().and_then(|previous| previous.identity.as_ref());
        let is_revoked =
            state.identity.as_ref().is_some_and(|identity| identity.invalidates_connections(previous_identity));
        if is_revoked {
            self.dialer.tunnels.close_outdated();
        }
        self.snapshot.send_replace(Some((stored, state.clone())));

        let join_request = state.join_request.as_ref().ok();
        self.join_tunnels.keep_token_for(&self.configured.cluster, join_request);

        let tunnels = self.dialer.status.borrow().clone();
        let is_ready = state.readiness(&self.configured, &tunnels, None).is_ok();
        self.failing_since = if is_ready { None } else { self.failing_since.or(Some(now)) };
        let rejoin_at = self.failing_since.map(|since| since + REJOIN_DELAY);
        let should_rejoin = state.enrolled.is_err() || rejoin_at.is_some_and(|end| now >= end);
        match join_request.filter(|request| request.by_bundle || should_rejoin) {
            Some(request) => self.join_tunnels.dial(request)?,
            None => self.join_tunnels.drain(),
        }
        if is_revoked {
            self.join_tunnels.close_outdated();
        }

        let join_status = self.join_tunnels.status();
        let readiness = state.readiness(&self.configured, &tunnels, join_status.as_ref());
        self.set_readiness(readiness.and(is_accepted.map_err(|error| error.to_string())));
        Ok(state.next_expiry().into_iter().chain(rejoin_at.filter(|end| *end > now)).min())
    }

    fn publish_identity(&self, state: &AgentState, is_accepted: bool) {
        let identity = state.identity.as_ref();
        let credentials =
            |stored: &StoredIdentity| MtlsCredentials::new(&stored.certificate, &state.key, &stored.config.trust);
        publish(&self.credentials, identity.filter(|_| is_accepted).map(credentials).map(Arc::new));
        let policy = identity.map(|identity| service_policy(&identity.config).unwrap_or_default());
        publish(&self.service_policy, policy.map(Arc::new));
        let roles = identity.filter(|_| is_accepted).map(|identity| identity.config.roles.clone());
        publish(&self.roles, Some(Arc::new(roles.unwrap_or_default())));
        self.expiry.set("agent", identity.map(|identity| identity.certificate.not_after));
        self.expiry.set("ca", identity.and_then(|identity| identity.config.trust.iter().map(|ca| ca.not_after).min()));
    }

    fn set_readiness(&self, readiness: Result<(), String>) {
        if publish(&self.readiness, readiness.clone()) {
            match readiness {
                Ok(()) => tracing::info!("the agent is enrolled and ready"),
                Err(reason) => tracing::warn!("{reason}"),
            }
        }
    }
}
