//! Which Spoke owns which identifier, and so where a konnectivity dial goes.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use spokegate_api::settings::HubSettings;
use spokegate_types::names::ClusterName;

use super::query::{Identifier, Identifiers};
use crate::service_policy::{ExposedServices, ServiceName, ServicePolicy};

/// The port at which cluster-proxy's clients dial the service-proxy host.
const ENVOY_PORT: u16 = 7443;
/// Far more than a cluster has networks, and few enough to compare each with all the fleet's.
const MAX_EXTRA_IDENTIFIERS: usize = 100;

/// The fields of a Spoke that determine its identifiers.
#[derive(Clone, Copy, Debug)]
pub struct SpokeIdentifiers<'a> {
    pub cluster: &'a ClusterName,
    /// When the Spoke was created, in Unix seconds.
    pub created: i64,
    pub cluster_set: Option<&'a str>,
    /// The extra identifiers of its spec.
    pub extra: &'a str,
    /// The identifiers in its status. The current owner keeps one, even against an older Spoke.
    pub assigned: &'a str,
}

/// How the agent forwards a dial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DialKind {
    Envoy,
    Raw,
}

#[derive(Clone, Debug, PartialEq)]
enum Purpose {
    Envoy,
    ApiServer,
    Service(ServiceName),
    Extra,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Row {
    cluster_set: Option<String>,
    identifiers: Identifiers,
    problems: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdentifierTable {
    exposed: ExposedServices,
    rows: BTreeMap<ClusterName, Row>,
    owners: BTreeMap<Identifier, (ClusterName, Purpose)>,
    /// The addresses and CIDRs among `owners`, which can overlap without being equal.
    networks: Vec<(IpNet, Identifier)>,
}

impl IdentifierTable {
    pub fn derive<'a>(
        settings: &HubSettings,
        exposed: &ExposedServices,
        claims: impl IntoIterator<Item = SpokeIdentifiers<'a>>,
    ) -> Self {
        let mut table = Self { exposed: exposed.clone(), ..Self::default() };
        let mut queue = Vec::new();
        for claim in claims {
            let (desired, problems) = desired(settings, exposed, &claim);
            let assigned: BTreeSet<_> = Identifiers::parse_each(claim.assigned).flatten().collect();
            let identifiers = desired.iter().map(|(identifier, _)| identifier.clone()).collect();
            let row = Row { cluster_set: claim.cluster_set.map(Into::into), identifiers, problems };
            table.rows.insert(claim.cluster.clone(), row);
            queue.extend(desired.into_iter().map(|(identifier, purpose)| {
                // A host that contains the hash of a cluster's name always belongs to that cluster.
                let hashed = matches!(purpose, Purpose::Envoy | Purpose::Service(_));
                let priority = (!hashed, !assigned.contains(&identifier), purpose == Purpose::Extra, claim.created);
                (priority, claim.cluster, identifier, purpose)
            }));
        }
        queue.sort_by_key(|(priority, cluster, ..)| (*priority, *cluster));
        for (_, cluster, identifier, purpose) in queue {
            table.assign(cluster, identifier, purpose);
        }
        table
    }

    fn assign(&mut self, cluster: &ClusterName, identifier: Identifier, purpose: Purpose) {
        let network = match identifier {
            Identifier::Address(address) => Some(IpNet::from(address)),
            Identifier::Cidr(net) => Some(net),
            _ => None,
        };
        let overlapping = network.iter().flat_map(|ours| {
            self.networks.iter().filter(move |(theirs, _)| ours.contains(theirs) || theirs.contains(ours))
        });
        let conflict = std::iter::once(&identifier)
            .chain(overlapping.map(|(_, theirs)| theirs))
            .find_map(|theirs| self.owners.get(theirs).filter(|(owner, _)| owner != cluster).map(|o| (theirs, &o.0)));
        let Some((theirs, owner)) = conflict else {
            self.networks.extend(network.map(|net| (net, identifier.clone())));
            self.owners.entry(identifier).or_insert((cluster.clone(), purpose));
            return;
        };
        if let Some(row) = self.rows.get_mut(cluster) {
            row.problems.push(format!("{identifier} is left out: Spoke {owner} holds {theirs}; remove one of the two"));
            row.identifiers.0.retain(|ours| *ours != identifier);
        }
    }

    pub fn identifiers(&self, cluster: &ClusterName) -> Option<&Identifiers> {
        self.rows.get(cluster).map(|row| &row.identifiers)
    }

    /// Why identifiers that the Spoke claims are left out.
    pub fn problems(&self, cluster: &ClusterName) -> &[String] {
        self.rows.get(cluster).map_or(&[], |row| &row.problems)
    }

    /// The policy for the Spoke's agent.
    pub fn service_policy(&self, cluster: &ClusterName) -> ServicePolicy {
        let mut policy = ServicePolicy::default();
        let Some(row) = self.rows.get(cluster) else { return policy };
        policy.services.extend(self.exposed.for_cluster_set(row.cluster_set.as_deref()).flat_map(serde_json::to_value));
        for identifier in row.identifiers.iter() {
            match (identifier, self.owners.get(identifier).map(|(_, purpose)| purpose)) {
                (Identifier::Host(host), Some(Purpose::ApiServer)) => policy.api_server_hosts.push(host.clone()),
                (Identifier::Host(host), Some(Purpose::Service(service))) => {
                    policy.service_hosts.insert(host.clone(), service.clone());
                }
                (_, Some(Purpose::Extra)) => policy.extra_identifiers.push(identifier.to_string()),
                _ => {}
            }
        }
        policy
    }

    /// Where a dial goes: by its exact host, else by a CIDR, else by the default route.
    pub fn lookup(&self, host: &str, port: u16) -> Option<(&ClusterName, DialKind)> {
        let host = Identifier::of_host(host)?;
        let by_network = || self.networks.iter().map(|(_, net)| net).find(|net| net.covers(&host));
        let (cluster, purpose) =
            self.owners.get(&host).or_else(|| self.owners.get(by_network().unwrap_or(&Identifier::DefaultRoute)))?;
        match purpose {
            Purpose::Envoy => (port == ENVOY_PORT).then_some((cluster, DialKind::Envoy)),
            _ => Some((cluster, DialKind::Raw)),
        }
    }
}

/// The Spoke's identifiers before conflicts are resolved, in cluster-proxy's order.
fn desired(
    settings: &HubSettings,
    exposed: &ExposedServices,
    claim: &SpokeIdentifiers,
) -> (Vec<(Identifier, Purpose)>, Vec<String>) {
    let cluster = claim.cluster;
    let mut hosts = vec![(cluster.service_proxy_host(), Purpose::Envoy)];
    if settings.enable_kube_api_proxy {
        hosts.push((cluster.to_string(), Purpose::ApiServer));
        hosts.push((format!("{cluster}.{}", settings.spoke_addon_namespace), Purpose::ApiServer));
    }
    for entry in exposed.for_cluster_set(claim.cluster_set).filter(|entry| entry.cluster_set.is_some()) {
        hosts.push((cluster.resolver_host(&entry.namespace, &entry.service), Purpose::Service(entry.into())));
    }
    let mut desired: Vec<_> = hosts.into_iter().map(|(host, purpose)| (Identifier::Host(host), purpose)).collect();
    let mut problems = Vec::new();
    let mut extras = Identifiers::parse_each(claim.extra);
    for extra in extras.by_ref().take(MAX_EXTRA_IDENTIFIERS) {
        match extra {
            Ok(identifier) if desired.iter().any(|(known, _)| *known == identifier) => {}
            Ok(identifier) => desired.push((identifier, Purpose::Extra)),
            Err(error) => problems.push(error.to_string()),
        }
    }
    if extras.next().is_some() {
        problems
            .push(format!("only the first {MAX_EXTRA_IDENTIFIERS} extra identifiers count; join addresses into CIDRs"));
    }
    (desired, problems)
}
