//! The hub's side of membership.
//!
//! Every replica derives the roster, issues its own leaves and admits tunnels. The one that holds
//! the Lease also writes: see [`leader`].

mod addresses;
mod admission;
mod konnectivity;
mod leader;
mod leaves;
mod metrics;
pub(crate) mod records;
mod roster;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::{Api, Client, core::DeserializeGuard, runtime::watcher};
use prometheus_client::registry::Registry;
use spokegate_pki::KeyedChain;
use spokegate_policy::{config::SpokeRoute, names::ClusterName};
use spokegate_services::{Exposure, Leg};
use spokegate_settings::HubSettings;
use spokegate_tunnel::{Address, HubConfig, KonnectivityConfig, Routes, Target};
use tokio::{net::TcpListener, sync::watch};

use self::{leader::Candidacy, leaves::Leaves, metrics::Metrics, records::Record, roster::Roster};
use crate::{
    Credentials,
    mirror::{self, Mirror, changed, publish},
    spoke::Spoke,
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
    pub exposure: watch::Receiver<Option<Arc<Exposure>>>,
    pub cluster_sets: watch::Sender<Option<Arc<BTreeSet<String>>>>,
}

pub type SpokeRoutes = BTreeMap<ClusterName, SpokeRoute>;

#[derive(Clone)]
pub struct Hub {
    pub spokes: watch::Receiver<Option<Arc<SpokeRoutes>>>,
    /// What Envoy shows to agents.
    pub credentials: watch::Receiver<Option<Arc<Credentials>>>,
    /// Every CA whose leaves belong to the fleet, as PEM.
    pub fleet_trust: watch::Receiver<Option<Arc<String>>>,
    pub readiness: watch::Receiver<Result<(), String>>,
    pub tunnel: spokegate_tunnel::Hub,
    settings: Arc<HubSettings>,
    secrets: Mirror<Record>,
    roster: watch::Receiver<Option<Arc<Roster>>>,
    candidacy: Candidacy,
}

pub fn start_hub(inputs: HubInputs, registry: &mut Registry) -> anyhow::Result<Hub> {
    let HubInputs { client, settings, replica, tunnels, peers, extra_peers, upstream, exposure, cluster_sets } = inputs;
    let metrics = Metrics::register(registry);
    let addresses = addresses::for_agents(&client, &settings)?;
    let (peer_addresses, peers_listed) = addresses::of_peers(&client, &settings, replica.clone(), extra_peers);
    let secrets =
        mirror::start(Api::namespaced(client.clone(), &settings.namespace), watcher::Config::default(), Record::read);
    let registrar = Registrar {
        settings: settings.clone(),
        spokes: mirror::start(Api::all(client.clone()), watcher::Config::default(), readable),
        secrets: secrets.clone(),
        exposure,
        metrics: metrics.clone(),
        cluster_sets,
        roster: watch::Sender::new(None),
        tunnel_routes: watch::Sender::new(None),
        filter_routes: watch::Sender::new(None),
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
    let config = HubConfig {
        tunnels,
        peers,
        upstream,
        proxy_protocol: settings.proxy_server.proxy_protocol,
        tls: leaves.tls.subscribe(),
        routes: registrar.tunnel_routes.subscribe(),
        peer_addresses,
    };
    let tunnel = spokegate_tunnel::Hub::start(config, registry)?;
    let (peering, office) = (tunnel.clone(), leaves.office.subscribe());
    let settled = async move {
        peers_listed.await;
        peering.settled().await;
    };
    let desk = leader::Desk::new(client, &settings, &replica, &tunnel, metrics);
    let hub = Hub {
        spokes: registrar.filter_routes.subscribe(),
        credentials: leaves.credentials.subscribe(),
        fleet_trust: leaves.fleet_trust.subscribe(),
        readiness: readiness(leaves.readiness.subscribe(), roster.clone(), settled),
        candidacy: Candidacy::start(
            desk,
            leader::Sources { secrets: secrets.clone(), roster: roster.clone(), office, addresses },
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
    /// Offers konnectivity's client protocols, showing `serving` unless the settings name another certificate.
    pub fn serve_konnectivity(&self, listener: TcpListener, serving: watch::Receiver<Option<Arc<KeyedChain>>>) {
        let roster = self.roster.clone();
        let lookup = move |address: &Address| {
            let roster = roster.borrow().clone()?;
            let (cluster, leg) = roster.identifiers.lookup(address.host(), address.port())?;
            let target = match leg {
                Leg::Envoy => Target::Data,
                Leg::Raw => Target::Raw(address.clone()),
            };
            Some((cluster.clone(), target))
        };
        let tls = konnectivity::server(self.settings.konnectivity.clone(), self.secrets.clone(), serving);
        self.tunnel.serve_konnectivity(KonnectivityConfig { listener, tls, lookup: Arc::new(lookup) });
    }

    /// Hands the Lease on, and gives open streams `grace` to finish.
    pub async fn drain(&self, grace: Duration) {
        tokio::join!(self.candidacy.withdraw(), self.tunnel.drain(grace));
    }
}

/// One Spoke that a later release wrote must not hide the rest.
fn readable(spoke: DeserializeGuard<Spoke>) -> Option<Spoke> {
    let mut spoke = spoke
        .0
        .inspect_err(|bad| tracing::warn!(spoke = bad.metadata.name, "cannot read a Spoke: {}", bad.error))
        .ok()?;
    spoke.metadata.managed_fields = None;
    // A finalizer of someone else's must not keep a deleted cluster reachable.
    spoke.metadata.deletion_timestamp.is_none().then_some(spoke)
}

fn readiness(
    mut leaves: watch::Receiver<Result<(), String>>,
    mut roster: watch::Receiver<Option<Arc<Roster>>>,
    settled: impl Future<Output = ()> + Send + 'static,
) -> watch::Receiver<Result<(), String>> {
    let (sender, receiver) = watch::channel(Err("the Spokes have not been read yet".to_owned()));
    tokio::spawn(async move {
        let _ = roster.wait_for(Option::is_some).await;
        while let Err(why) = { leaves.borrow_and_update().clone() } {
            publish(&sender, Err(why));
            changed(&mut leaves).await;
        }
        publish(&sender, Err("the other replicas have not been tried yet".into()));
        settled.await;
        loop {
            publish(&sender, leaves.borrow_and_update().clone());
            changed(&mut leaves).await;
        }
    });
    receiver
}

/// Keeps the roster, and the tables made from it, in step with the API server.
struct Registrar {
    settings: Arc<HubSettings>,
    spokes: Mirror<Spoke>,
    secrets: Mirror<Record>,
    exposure: watch::Receiver<Option<Arc<Exposure>>>,
    metrics: Metrics,
    cluster_sets: watch::Sender<Option<Arc<BTreeSet<String>>>>,
    roster: watch::Sender<Option<Arc<Roster>>>,
    tunnel_routes: watch::Sender<Option<Arc<Routes>>>,
    filter_routes: watch::Sender<Option<Arc<SpokeRoutes>>>,
}

impl Registrar {
    async fn run(mut self) {
        loop {
            let start = Instant::now();
            self.derive();
            // Each pass reads the whole fleet. Resting keeps a storm of changes to a fifth of a core.
            tokio::time::sleep((start.elapsed() * 4).min(Duration::from_secs(1))).await;
            tokio::select! {
                () = changed(&mut self.spokes) => {}
                () = changed(&mut self.secrets) => {}
                () = changed(&mut self.exposure) => {}
            }
        }
    }

    fn derive(&mut self) -> Option<()> {
        let spokes = self.spokes.borrow_and_update().clone();
        let (secrets, exposure) = (self.secrets.borrow_and_update().clone(), self.exposure.borrow_and_update().clone());
        let spokes = spokes?;
        let sets =
            spokes.values().filter_map(|it| it.metadata.labels.as_ref()?.get(spokegate_services::CLUSTER_SET_LABEL));
        publish(&self.cluster_sets, Some(Arc::new(sets.cloned().collect())));

        let roster = Arc::new(Roster::derive(&self.settings, &*exposure?, &spokes, &secrets?));
        self.metrics.count(&roster);
        publish(&self.roster, Some(roster.clone()));
        let members = roster.members.iter();
        publish(
            &self.tunnel_routes,
            Some(Arc::new(members.clone().map(|(name, it)| (name.clone(), it.tunnel_route())).collect())),
        );
        publish(
            &self.filter_routes,
            Some(Arc::new(members.map(|(name, it)| (name.clone(), it.filter_route())).collect())),
        );
        Some(())
    }
}

#[cfg(test)]
mod tests;
