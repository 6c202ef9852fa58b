//! The agent's loop: watches just the Services that it takes, and publishes what they resolve to.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use prometheus_client::metrics::gauge::Gauge;
use spokegate_services::{ServiceName, ServicePolicy};
use spokegate_supervisor::channel::{latest, publish};
use spokegate_types::config::Resolution;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    inputs::AgentInputs,
    narrowing::{Narrowed, narrow},
    network,
    raw::{RawRoutes, RawService},
    resolve::Surroundings,
    resolved::Resolved,
    roots::Roots,
    watcher::Observer,
};

/// A rollout changes a Service's endpoints many times a second, and Envoy need not hear of each.
const SETTLE: Duration = Duration::from_millis(50);

pub(super) struct Outputs {
    pub resolved: watch::Sender<Arc<Resolved>>,
    pub raw_routes: watch::Sender<Arc<RawRoutes>>,
    pub refused: Gauge,
}

pub(super) async fn run(mut inputs: AgentInputs, outputs: Outputs) {
    let mut surroundings = Surroundings {
        settings: inputs.settings.clone(),
        own_ports: inputs.own_ports.clone(),
        api_server: api_server_sockets(&inputs.api_server).await,
        roots_pem: "".into(),
        observations: BTreeMap::new(),
    };
    let (observations, mut news) = mpsc::channel(256);
    let mut observers = BTreeMap::new();
    let mut roots = Roots::watch(&inputs);
    loop {
        let rooted;
        (surroundings.roots_pem, rooted) = roots.current();
        let service_policy = latest(&mut inputs.service_policy);
        let (directed, service_policy) = (service_policy.is_some(), service_policy.unwrap_or_default());
        let (entries, problems) = narrow(&service_policy, &inputs.settings);
        let wanted = to_observe(&entries);
        observers.retain(|name, _| wanted.contains(name));
        surroundings.observations.retain(|name, _| wanted.contains(name));
        for name in wanted {
            observers.entry(name.clone()).or_insert_with(|| {
                let observer = Observer {
                    client: inputs.client.clone(),
                    name,
                    allow_external_name: inputs.settings.allow_external_name,
                    prefer_ipv6: surroundings.api_server.iter().all(SocketAddr::is_ipv6),
                    observations: observations.clone(),
                };
                AbortOnDropHandle::new(tokio::spawn(observer.run()))
            });
        }
        outputs.raw_routes.send_replace(Arc::new(raw_routes(&service_policy, &entries, &surroundings)));
        let settled = directed && rooted && surroundings.observations.len() == observers.len();
        outputs.publish(Resolved { settled, ..surroundings.resolve(&entries, problems) });

        tokio::select! {
            Ok(()) = inputs.service_policy.changed() => {}
            Ok(()) = roots.watched.changed() => {}
            Some(first) = news.recv() => {
                tokio::time::sleep(SETTLE).await;
                surroundings.observations.extend(std::iter::once(first).chain(std::iter::from_fn(|| news.try_recv().ok())));
            }
            () = outputs.resolved.closed() => return,
        }
    }
}

impl Outputs {
    fn publish(&self, resolved: Resolved) {
        for problem in resolved.problems.iter().filter(|problem| !self.resolved.borrow().problems.contains(problem)) {
            tracing::warn!("{problem}");
        }
        self.refused.set(resolved.problems.len() as i64);
        publish(&self.resolved, Arc::new(resolved));
    }
}

/// No Service is resolved before this is known, since none may lead there.
async fn api_server_sockets((host, port): &(String, u16)) -> Vec<SocketAddr> {
    loop {
        match network::sockets_of(host, *port).await {
            Ok(sockets) => return sockets,
            Err(error) => tracing::warn!(host, error, "cannot look up the API server; trying again"),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

fn to_observe(entries: &[Narrowed]) -> BTreeSet<ServiceName> {
    let mut names: BTreeSet<_> = entries.iter().filter(|e| e.verdict.is_ok()).map(|e| (&e.entry).into()).collect();
    if !names.is_empty() {
        // To know the addresses that no other Service may lead to.
        names.insert(ServiceName::api_server());
    }
    names
}

pub(super) fn raw_routes(
    service_policy: &ServicePolicy,
    entries: &[Narrowed],
    surroundings: &Surroundings,
) -> RawRoutes {
    let endpoints = |Narrowed { entry, verdict }: &Narrowed| -> RawService {
        verdict.as_ref()?;
        match surroundings.ports(entry) {
            Ok(ports) => Ok(ports.into_iter().map(|port| (port.number, port.endpoints)).collect()),
            Err(Resolution::Refused(why) | Resolution::Unavailable(why)) => Err(why),
            Err(Resolution::Ports(_)) => Ok(BTreeMap::new()),
        }
    };
    let of_resolvers = entries.iter().filter(|narrowed| narrowed.entry.cluster_set.is_some());
    let services = of_resolvers.map(|narrowed| ((&narrowed.entry).into(), endpoints(narrowed))).collect();
    RawRoutes { service_policy: service_policy.clone(), services }
}
