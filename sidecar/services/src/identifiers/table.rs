//! Which Spoke owns which identifier, and so where a konnectivity dial goes.

use std::collections::{BTreeMap, BTreeSet};

use spokegate_api::settings::HubSettings;
use spokegate_types::names::ClusterName;

use super::{
    claims::{Claim, Claims, Priority, Purpose},
    query::{Identifier, Identifiers},
};
use crate::service_policy::{ExposedServices, ServicePolicy};

/// The port at which cluster-proxy's clients dial the service-proxy host.
const ENVOY_PORT: u16 = 7443;
/// Far more than a cluster has networks.
const MAX_EXTRA_IDENTIFIERS: usize = 100;
/// One resolver gives an identifier to each Spoke of its set, which costs every replica about 0.7 KiB.
const MAX_RESOLVER_IDENTIFIERS: usize = 100;

/// The fields of a Spoke that determine its identifiers.
#[derive(Clone, Copy, Debug)]
pub struct SpokeIdentifiers<'a> {
    /// When the Spoke was created, in Unix seconds.
    pub created: i64,
    pub cluster_sets: &'a [String],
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

#[derive(Debug, Default, PartialEq)]
struct Row {
    desired: Vec<Identifier>,
    /// Why identifiers could not be read, or are past a limit.
    problems: Vec<String>,
}

#[derive(Debug, Default)]
pub struct IdentifierTable {
    rows: BTreeMap<ClusterName, Row>,
    claims: Claims,
}

impl IdentifierTable {
    /// Sets or removes some Spokes. Returns the others too whose identifiers or problems have changed by that.
    pub fn update<'a>(
        &mut self,
        settings: &HubSettings,
        exposed: &ExposedServices,
        spokes: impl IntoIterator<Item = (&'a ClusterName, Option<SpokeIdentifiers<'a>>)>,
    ) -> BTreeSet<ClusterName> {
        let mut changed = BTreeSet::new();
        for (cluster, spoke) in spokes {
            let row = spoke.map(|spoke| self.claim(cluster, &spoke, desired(settings, exposed, cluster, &spoke)));
            if self.rows.get(cluster) == row.as_ref() {
                continue;
            }
            let kept: BTreeSet<_> = row.iter().flat_map(|row| &row.desired).collect();
            let dropped = self.rows.remove(cluster).unwrap_or_default().desired;
            dropped.iter().filter(|it| !kept.contains(it)).for_each(|it| self.claims.remove(it, cluster));
            self.rows.extend(row.map(|row| (cluster.clone(), row)));
            changed.insert(cluster.clone());
        }
        changed.extend(self.claims.resolve());
        changed
    }

    fn claim(&mut self, cluster: &ClusterName, spoke: &SpokeIdentifiers, (desired, problems): Desired) -> Row {
        let assigned: BTreeSet<_> = Identifiers::parse_each(spoke.assigned).flatten().collect();
        let claim = |(identifier, purpose): (Identifier, Purpose)| {
            let priority = Priority::new(&purpose, assigned.contains(&identifier), spoke.created);
            self.claims.insert(&identifier, Claim { cluster: cluster.clone(), priority, purpose, conflict: None });
            identifier
        };
        Row { desired: desired.into_iter().map(claim).collect(), problems }
    }

    fn claims_of<'a>(&'a self, cluster: &'a ClusterName) -> impl Iterator<Item = (&'a Identifier, &'a Claim)> {
        let desired = self.rows.get(cluster).into_iter().flat_map(|row| &row.desired);
        desired.filter_map(|identifier| Some((identifier, self.claims.get(identifier, cluster)?)))
    }

    pub fn identifiers(&self, cluster: &ClusterName) -> Identifiers {
        self.claims_of(cluster).filter(|(_, claim)| claim.conflict.is_none()).map(|(it, _)| it.clone()).collect()
    }

    /// Why identifiers that the Spoke claims are left out.
    pub fn problems(&self, cluster: &ClusterName) -> Vec<String> {
        let conflicts = self.claims_of(cluster).filter_map(|(identifier, claim)| {
            let (theirs, owner) = claim.conflict.as_deref()?;
            Some(format!("{identifier} is left out: Spoke {owner} holds {theirs}; remove one of the two"))
        });
        self.rows.get(cluster).into_iter().flat_map(|row| row.problems.clone()).chain(conflicts).collect()
    }

    /// The policy for the Spoke's agent, without its `services`, which Spokes share.
    pub fn service_policy(&self, cluster: &ClusterName) -> ServicePolicy {
        let mut policy = ServicePolicy::default();
        for (identifier, claim) in self.claims_of(cluster).filter(|(_, claim)| claim.conflict.is_none()) {
            match (identifier, &claim.purpose) {
                (Identifier::Host(host), Purpose::ApiServer) => policy.api_server_hosts.push(host.clone()),
                (Identifier::Host(host), Purpose::Service(service)) => {
                    policy.service_hosts.insert(host.clone(), (**service).clone());
                }
                (_, Purpose::Extra) => policy.extra_identifiers.push(identifier.to_string()),
                _ => {}
            }
        }
        policy
    }

    /// Where a dial goes: by its exact host, else by a CIDR, else by the default route.
    pub fn lookup(&self, host: &str, port: u16) -> Option<(&ClusterName, DialKind)> {
        let host = Identifier::of_host(host)?;
        let owner = (self.claims.owner(&host))
            .or_else(|| self.claims.network_owner(&host))
            .or_else(|| self.claims.owner(&Identifier::DefaultRoute))?;
        match owner.purpose {
            Purpose::Envoy => (port == ENVOY_PORT).then_some((&owner.cluster, DialKind::Envoy)),
            _ => Some((&owner.cluster, DialKind::Raw)),
        }
    }
}

/// Each identifier once, and why extra ones could not be read.
type Desired = (Vec<(Identifier, Purpose)>, Vec<String>);

/// The Spoke's identifiers before conflicts are resolved, in cluster-proxy's order.
fn desired(
    settings: &HubSettings,
    exposed: &ExposedServices,
    cluster: &ClusterName,
    spoke: &SpokeIdentifiers,
) -> Desired {
    let mut hosts = vec![(cluster.service_proxy_host(), Purpose::Envoy)];
    if settings.enable_kube_api_proxy {
        hosts.push((cluster.to_string(), Purpose::ApiServer));
        hosts.push((format!("{cluster}.{}", settings.spoke_addon_namespace), Purpose::ApiServer));
    }
    let mut resolvers = exposed.for_cluster_sets(spoke.cluster_sets).filter(|entry| entry.cluster_set.is_some());
    for entry in resolvers.by_ref().take(MAX_RESOLVER_IDENTIFIERS) {
        hosts.push((cluster.resolver_host(&entry.namespace, &entry.service), Purpose::Service(Box::new(entry.into()))));
    }
    let mut desired: Vec<_> = hosts.into_iter().map(|(host, purpose)| (Identifier::Host(host), purpose)).collect();
    let mut problems = Vec::new();
    if resolvers.next().is_some() {
        problems.push(format!(
            "only the oldest {MAX_RESOLVER_IDENTIFIERS} resolvers of a cluster get an identifier; \
             the Services of the others have their URLs, but take no raw TCP"
        ));
    }
    let mut extras = Identifiers::parse_each(spoke.extra);
    for extra in extras.by_ref().take(MAX_EXTRA_IDENTIFIERS) {
        match extra {
            Ok(identifier) => desired.push((identifier, Purpose::Extra)),
            Err(error) => problems.push(error.to_string()),
        }
    }
    if extras.next().is_some() {
        problems
            .push(format!("only the first {MAX_EXTRA_IDENTIFIERS} extra identifiers count; join addresses into CIDRs"));
    }
    let mut seen = BTreeSet::new();
    desired.retain(|(identifier, _)| seen.insert(identifier.clone()));
    (desired, problems)
}
