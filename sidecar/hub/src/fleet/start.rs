//! Starts the fleet index, this replica's certificates, the transports and leader election.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use kube::{Api, Client};
use prometheus_client::registry::Registry;
use spokegate_api::{address::Address, settings::HubSettings};
use spokegate_k8s::{
    leader_election::LeaderElection,
    pod_context::PodContext,
    reflector::{Reflector, WatchSpec},
};
use spokegate_pki::credentials::{MtlsCredentials, TlsKeyPair};
use spokegate_services::{DialKind, ExposedServices};
use spokegate_storage::hub_secret::HubSecret;
use spokegate_supervisor::channel::{changed, latest, publish};
use spokegate_tunnel::{DialTarget, HubTransportConfig, KonnectivityConfig};
use tokio::{net::TcpListener, sync::watch};

use super::{
    index::{Roster, SpokeRoutes},
    indexer::{Registrar, readable},
    throttle,
};
use crate::{
    addresses, certificates::Leaves, context, konnectivity, leader_election, metrics::Metrics, spoke::rejections,
};

pub struct HubInputs {
    pub client: Client,
    pub settings: Arc<HubSettings>,
    pub replica: String,
    pub tunnels: TcpListener,
    pub peers: TcpListener,
    /// Replicas besides those that the EndpointSlices list.
    pub extra_peers: Vec<Address>,
    /// The Unix socket on which to take Envoy's connections.
    pub upstream: PathBuf,
    pub exposed: watch::Receiver<Option<Arc<ExposedServices>>>,
    pub cluster_sets: watch::Sender<Option<Arc<BTreeSet<String>>>>,
}

#[derive(Clone)]
pub struct Hub {
    pub spokes: watch::Receiver<Option<Arc<SpokeRoutes>>>,
    /// What Envoy shows to agents.
    pub credentials: watch::Receiver<Option<Arc<MtlsCredentials>>>,
    /// Every CA whose leaves belong to the fleet, as PEM.
    pub fleet_trust: watch::Receiver<Option<Arc<String>>>,
    pub readiness: watch::Receiver<Result<(), String>>,
    pub tunnel: spokegate_tunnel::HubTransport,
    settings: Arc<HubSettings>,
    secrets: Reflector<HubSecret>,
    roster: watch::Receiver<Option<Arc<Roster>>>,
    election: LeaderElection,
}

pub fn start_hub(inputs: HubInputs, registry: &mut Registry) -> anyhow::Result<Hub> {
    let HubInputs { client, settings, replica, tunnels, peers, extra_peers, upstream, exposed, cluster_sets } = inputs;
    let metrics = Metrics::register(registry);
    let addresses = addresses::for_agents(&client, &settings)?;
    let (peer_addresses, peers_listed) = addresses::of_peers(&client, &settings, replica.clone(), extra_peers);
    let secrets = WatchSpec::all(Api::namespaced(client.clone(), &settings.namespace)).reflect_with(HubSecret::read);
    let registrar = Registrar {
        settings: settings.clone(),
        spokes: WatchSpec::all(Api::all(client.clone())).reflect_with(readable),
        secrets: secrets.clone(),
        exposed,
        metrics: metrics.clone(),
        cluster_sets,
        roster: watch::Sender::new(None),
        tunnel_routes: watch::Sender::new(None),
        filter_routes: watch::Sender::new(None),
        voided: BTreeSet::new(),
    };
    let roster = registrar.roster.subscribe();
    let leaves = Leaves {
        settings: settings.clone(),
        secrets: secrets.clone(),
        roster: roster.clone(),
        metrics: metrics.clone(),
        office: watch::Sender::new(None),
        tls: watch::Sender::new(None),
        credentials: watch::Sender::new(None),
        fleet_trust: watch::Sender::new(None),
        readiness: watch::Sender::new(Err("the hub's Secrets have not been read yet".into())),
    };
    let config = HubTransportConfig {
        tunnels,
        peers,
        upstream,
        proxy_protocol: settings.proxy_server.proxy_protocol,
        tls: leaves.tls.subscribe(),
        routes: registrar.tunnel_routes.subscribe(),
        peer_addresses,
    };
    let tunnel = spokegate_tunnel::HubTransport::start(config, registry)?;
    let (peering, office) = (tunnel.clone(), leaves.office.subscribe());
    let settled = async move {
        peers_listed.await;
        peering.wait_for_peers().await;
    };
    let desk = Arc::new(context::Desk::new(
        PodContext::new(&client, &settings.namespace, &replica),
        &settings,
        &tunnel,
        metrics,
    ));
    tokio::spawn(rejections::void_enrolments(desk.clone(), roster.clone()));
    tokio::spawn(rejections::announce_wrong_clusters(desk.clone(), roster.clone(), tunnel.wrong_clusters()));
    let hub = Hub {
        spokes: throttle::paced(registrar.filter_routes.subscribe(), throttle::PAUSE_PER_SPOKE),
        credentials: leaves.credentials.subscribe(),
        fleet_trust: leaves.fleet_trust.subscribe(),
        readiness: readiness(leaves.readiness.subscribe(), roster.clone(), settled),
        election: leader_election::start(
            desk,
            context::Sources { secrets: secrets.clone(), roster: roster.clone(), office, addresses },
        ),
        tunnel,
        settings,
        secrets,
        roster,
    };
    tokio::spawn(registrar.run());
    tokio::spawn(leaves.run());
    Ok(hub)
}

impl Hub {
    /// The JWKS that verifies a cluster's own ServiceAccount tokens, if any may pass through.
    pub fn signing_keys(&self, cluster: &str) -> Option<String> {
        Some(self.roster.borrow().as_ref()?.members.get(cluster)?.pass_through.as_ref()?.jwks.clone())
    }

    /// Offers konnectivity's client protocols, showing `serving` unless the settings name another certificate.
    pub fn serve_konnectivity(&self, listener: TcpListener, serving: watch::Receiver<Option<Arc<TlsKeyPair>>>) {
        let roster = self.roster.clone();
        let lookup = move |address: &Address| {
            let roster = roster.borrow().clone()?;
            let (cluster, kind) = roster.identifiers.lookup(address.host(), address.port())?;
            if roster.members.get(cluster)?.unavailable().is_some() {
                return None;
            }
            let target = match kind {
                DialKind::Envoy => DialTarget::Data,
                DialKind::Raw => DialTarget::Raw(address.clone()),
            };
            Some((cluster.clone(), target))
        };
        let tls = konnectivity::server(self.settings.konnectivity.clone(), self.secrets.clone(), serving);
        self.tunnel.serve_konnectivity(KonnectivityConfig { listener, tls, lookup: Arc::new(lookup) });
    }

    /// Hands the Lease on, and gives open streams `grace` to finish.
    pub async fn drain(&self, grace: Duration) {
        tokio::join!(self.election.release(), self.tunnel.drain(grace));
    }
}

fn readiness(
    mut leaves: watch::Receiver<Result<(), String>>,
    mut roster: watch::Receiver<Option<Arc<Roster>>>,
    settled: impl Future<Output = ()> + Send + 'static,
) -> watch::Receiver<Result<(), String>> {
    let (sender, receiver) = watch::channel(Err("the Spokes have not been read yet".to_owned()));
    tokio::spawn(async move {
        let _ = roster.wait_for(Option::is_some).await;
        while let Err(why) = latest(&mut leaves) {
            publish(&sender, Err(why));
            changed(&mut leaves).await;
        }
        publish(&sender, Err("the other replicas have not been tried yet".into()));
        settled.await;
        loop {
            publish(&sender, latest(&mut leaves));
            changed(&mut leaves).await;
        }
    });
    receiver
}
