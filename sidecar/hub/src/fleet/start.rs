//! Starts the fleet index, this replica's certificates, the transports and leader election.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use kube::{Api, ResourceExt, api::ApiResource};
use prometheus_client::registry::Registry;
use spokegate_api::{Address, settings::HubSettings, spoke::Spoke};
use spokegate_k8s::{ApiContact, PodContext, Reflector, WatchSpec, leader_election::LeaderElection};
use spokegate_pki::credentials::{MtlsCredentials, TlsKeyPair};
use spokegate_services::{DialKind, ExposedServices};
use spokegate_storage::hub_secret::HubSecret;
use spokegate_supervisor::{Readiness, all_ready, changed, latest, publish, spawn};
use spokegate_tunnel::{DialTarget, HubTransportConfig, KonnectivityConfig, ReceiveBudget};
use tokio::{
    net::TcpListener,
    sync::{broadcast, watch},
};

use super::{feed, index::IndexReceiver, indexer::Indexer, parsed_spoke::ParsedSpoke, spoke_list};
use crate::{
    access::{self, AccessSources},
    addresses,
    certificates::HubCertificates,
    context::{Context, Sources},
    konnectivity, leader_election,
    metrics::Metrics,
    spoke::rejections,
    staleness, streams,
};

/// Reports beyond this many are dropped while their reader is behind.
const STALE_AGENT_BACKLOG: usize = 64;

pub struct FleetInputs {
    pub tunnels: TcpListener,
    pub peers: TcpListener,
    /// Replicas besides those that the EndpointSlices list.
    pub extra_peers: Vec<Address>,
    /// The Unix socket that accepts Envoy's upstream connections.
    pub upstream: PathBuf,
    /// The Unix socket of the filter's feed.
    pub feed: PathBuf,
    /// The Unix socket of the list of Spokes for the fleet API.
    pub spokes: PathBuf,
    /// Whether changes reach Envoy.
    pub envoy_up_to_date: Readiness,
    /// Whether the records of more requests can be kept.
    pub audit_spool: Readiness,
    pub exposed: watch::Receiver<Option<Arc<ExposedServices>>>,
    pub cluster_sets: watch::Sender<Option<Arc<BTreeSet<String>>>>,
}

#[derive(Clone)]
pub struct Fleet {
    /// Envoy's mTLS credentials for connections to agents.
    pub credentials: watch::Receiver<Option<Arc<MtlsCredentials>>>,
    /// Every CA whose leaves belong to the fleet, as PEM.
    pub fleet_trust: watch::Receiver<Option<Arc<String>>>,
    pub readiness: Readiness,
    pub tunnel: spokegate_tunnel::HubTransport,
    settings: Arc<HubSettings>,
    secrets: Reflector<HubSecret>,
    index: IndexReceiver,
    access: AccessSources,
    election: LeaderElection,
}

pub fn start(
    pod: &PodContext,
    settings: Arc<HubSettings>,
    inputs: FleetInputs,
    registry: &mut Registry,
) -> anyhow::Result<Fleet> {
    let metrics = Metrics::register(registry);
    let addresses = addresses::for_agents(pod, &settings)?;
    let (peer_addresses, peers_listed) = addresses::for_peers(pod, &settings, inputs.extra_peers);
    let secrets = WatchSpec::all(pod.api()).reflect_with(HubSecret::read);
    let access = AccessSources::start(&pod.client);
    let spokes = Api::all_with(pod.client.clone(), &ApiResource::erase::<Spoke>(&()));
    let indexer = Indexer {
        settings: settings.clone(),
        spokes: WatchSpec::all(spokes).reflect_with(ParsedSpoke::read),
        secrets: secrets.clone(),
        exposed: inputs.exposed,
        metrics: metrics.clone(),
        cluster_sets: inputs.cluster_sets,
        index: watch::Sender::new(None),
        tunnel_routes: watch::Sender::new(None),
    };
    let index = indexer.index.subscribe();
    let certificates = HubCertificates {
        settings: settings.clone(),
        secrets: secrets.clone(),
        index: index.clone(),
        metrics: metrics.clone(),
        issuer_keys: Arc::default(),
        signing: watch::Sender::new(None),
        tls: watch::Sender::new(None),
        credentials: watch::Sender::new(None),
        fleet_trust: watch::Sender::new(None),
        stale_agents: broadcast::Sender::new(STALE_AGENT_BACKLOG),
        readiness: watch::Sender::new(Err("the hub's Secrets have not been read yet".into())),
    };
    let config = HubTransportConfig {
        tunnels: inputs.tunnels,
        peers: inputs.peers,
        upstream: inputs.upstream,
        proxy_protocol: settings.proxy_server.proxy_protocol,
        tls: certificates.tls.subscribe(),
        routes: indexer.tunnel_routes.subscribe(),
        peer_addresses,
        receive_budget: ReceiveBudget::new(settings.sidecar.max_unread_bytes()),
    };
    let tunnel = spokegate_tunnel::HubTransport::start(config, registry)?;
    let (transport, signing) = (tunnel.clone(), certificates.signing.subscribe());
    let peers_synced = async move {
        peers_listed.await;
        transport.wait_for_peers().await;
    };
    let ctx = Arc::new(Context::new(pod.clone(), &settings, &tunnel, metrics));
    spawn("enrolment voiding", rejections::void_enrolments(ctx.clone(), index.clone()));
    spawn(
        "wrong cluster Events",
        rejections::record_wrong_cluster_events(ctx.clone(), index.clone(), tunnel.wrong_clusters()),
    );
    let stale_agents = certificates.stale_agents.subscribe();
    spawn("earlier agents", rejections::mark_earlier_agents(ctx.clone(), index.clone(), stale_agents));
    let failures = certificates.issuer_keys.failures.subscribe();
    spawn("agent issuer Events", rejections::record_issuer_events(ctx.clone(), index.clone(), failures));
    let sources = Sources { secrets: secrets.clone(), index: index.clone(), signing, addresses };
    let contact = ApiContact::start(pod, leader_election::LEASE);
    // While one of these fails, the replica is unready, closes its user streams, and refuses requests with the reason.
    let serving_checks = vec![
        spokegate_supervisor::liveness(),
        inputs.envoy_up_to_date,
        staleness::readiness(contact.clone(), tunnel.clone(), ctx.metrics.failing_watches.clone()),
    ];
    let serving = all_ready("serving checks", serving_checks);
    tunnel.serve_users_while(serving.clone());
    let (feed_state, feed_receiver) = watch::channel(None);
    spokegate_envoy::feed::serve(&inputs.feed, feed_receiver)?;
    spoke_list::serve(&inputs.spokes, index.clone(), tunnel.reachability(), streams::routes(&pod.pod_name, &tunnel))?;
    // Without certificates no agent can connect, and callers must not be told that their cluster is offline.
    let can_serve =
        all_ready("feed checks", vec![serving.clone(), certificates.readiness.subscribe(), inputs.audit_spool]);
    spawn("feed state", feed::run(index.clone(), tunnel.reachability(), access.clone(), can_serve, feed_state));
    let started = readiness(certificates.readiness.subscribe(), index.clone(), peers_synced);
    let fleet = Fleet {
        credentials: certificates.credentials.subscribe(),
        fleet_trust: certificates.fleet_trust.subscribe(),
        readiness: all_ready("hub readiness", vec![started, access.readiness.clone(), serving]),
        election: leader_election::start(ctx, sources, contact),
        tunnel,
        settings,
        secrets,
        index,
        access,
    };
    spawn("indexer", indexer.run());
    spawn("hub certificates", certificates.run());
    Ok(fleet)
}

impl Fleet {
    /// The JWKS that verifies a cluster's own ServiceAccount tokens, if any may pass through.
    pub fn signing_keys(&self, cluster: &str) -> Option<String> {
        Some(self.index.borrow().as_ref()?.entries.get(cluster)?.pass_through.as_ref()?.jwks.clone())
    }

    /// Serves konnectivity's client protocols, with the certificate `serving` unless the settings name another.
    pub fn serve_konnectivity(&self, listener: TcpListener, serving: watch::Receiver<Option<Arc<TlsKeyPair>>>) {
        let index = self.index.clone();
        let lookup = move |address: &Address| {
            let index = index.borrow();
            let index = index.as_ref()?;
            let (cluster, kind) = index.identifiers.lookup(address.host(), address.port())?;
            if index.entries.get(cluster)?.unavailable().is_some() {
                return None;
            }
            let target = match kind {
                DialKind::Envoy => DialTarget::Data,
                DialKind::Raw => DialTarget::Raw(address.clone()),
            };
            Some((cluster.clone(), target))
        };
        let tls = konnectivity::server(&self.settings, self.secrets.clone(), serving);
        let locks = access::lock_watch(&self.access, self.index.clone());
        let locks = super::raw_dials::refuse_if_recorded(locks, self.settings.recording.mode, self.index.clone());
        self.tunnel.serve_konnectivity(KonnectivityConfig { listener, tls, lookup: Arc::new(lookup), locks });
    }

    pub fn serve_access_requests(&self, pod: &PodContext, socket: &std::path::Path) -> std::io::Result<()> {
        let index = self.index.clone();
        let clusters: spokegate_access::Clusters = Arc::new(move |selector| {
            let index = index.borrow();
            let selected = index.as_ref()?.entries.values().filter(|entry| selector.matches(entry.spoke.labels()));
            Some(selected.map(|entry| entry.name.clone()).collect())
        });
        spokegate_access::start(pod, socket, clusters, self.access.locked())
    }

    /// Releases the leader election Lease, and gives open streams `grace` to finish.
    pub async fn drain(&self, grace: Duration) {
        tokio::join!(self.election.release(), self.tunnel.drain(grace));
    }
}

fn readiness(
    mut certificates: Readiness,
    mut index: IndexReceiver,
    peers_synced: impl Future<Output = ()> + Send + 'static,
) -> Readiness {
    let (sender, receiver) = watch::channel(Err("the Spokes have not been read yet".to_owned()));
    spawn("fleet readiness", async move {
        let _ = index.wait_for(Option::is_some).await;
        while let Err(error) = latest(&mut certificates) {
            publish(&sender, Err(error));
            changed(&mut certificates).await;
        }
        publish(&sender, Err("waiting for the first connection attempt to each peer replica".into()));
        peers_synced.await;
        loop {
            publish(&sender, latest(&mut certificates));
            changed(&mut certificates).await;
        }
    });
    receiver
}
