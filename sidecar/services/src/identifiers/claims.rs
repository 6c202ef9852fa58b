//! Resolves conflicts between the Spokes that claim equal or overlapping identifiers. A change is resolved among the
//! claims that it can affect, whatever the size of the fleet.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use spokegate_types::names::ClusterName;

use super::query::Identifier;
use crate::service_policy::ServiceName;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Purpose {
    Envoy,
    ApiServer,
    Service(Box<ServiceName>),
    Extra,
}

/// The lowest wins, and then the first by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Priority {
    /// A host that contains the hash of a cluster's name always belongs to that cluster.
    is_unhashed: bool,
    is_unassigned: bool,
    is_extra: bool,
    created: i64,
}

impl Priority {
    pub fn new(purpose: &Purpose, is_assigned: bool, created: i64) -> Self {
        let is_unhashed = !matches!(purpose, Purpose::Envoy | Purpose::Service(_));
        Self { is_unhashed, is_unassigned: !is_assigned, is_extra: *purpose == Purpose::Extra, created }
    }
}

#[derive(Debug)]
pub(super) struct Claim {
    pub cluster: ClusterName,
    pub priority: Priority,
    pub purpose: Purpose,
    /// The identifier that this claim has lost to, and its owner.
    pub conflict: Option<Box<(Identifier, ClusterName)>>,
}

/// Identifiers by the network that they cover. A network sorts just before those inside it.
type Networks = BTreeSet<(IpNet, Identifier)>;

#[derive(Debug, Default)]
pub(super) struct Claims {
    /// Each list is sorted by cluster.
    by_identifier: BTreeMap<Identifier, Vec<Claim>>,
    networks: Networks,
    unresolved: BTreeSet<Identifier>,
}

fn network(identifier: &Identifier) -> Option<IpNet> {
    match identifier {
        Identifier::Address(address) => Some((*address).into()),
        Identifier::Cidr(net) => Some(*net),
        _ => None,
    }
}

/// Those that `net` contains, from the widest.
fn inside(networks: &Networks, net: IpNet) -> impl Iterator<Item = &(IpNet, Identifier)> {
    networks.range((net, Identifier::Host(String::new()))..).take_while(move |(other, _)| net.contains(other))
}

/// Those that contain `net` and are wider, from the narrowest.
fn around(networks: &Networks, net: IpNet) -> impl Iterator<Item = &(IpNet, Identifier)> {
    std::iter::successors(net.supernet(), IpNet::supernet).filter_map(|it| networks.get(&(it, Identifier::Cidr(it))))
}

fn position(claims: &[Claim], cluster: &ClusterName) -> Result<usize, usize> {
    claims.binary_search_by(|claim| claim.cluster.cmp(cluster))
}

impl Claims {
    /// Takes effect with [`Self::resolve`], as does a removal.
    pub fn insert(&mut self, identifier: &Identifier, claim: Claim) {
        let claims = self.by_identifier.entry(identifier.clone()).or_insert_with(|| Vec::with_capacity(1));
        match position(claims, &claim.cluster) {
            Ok(at) if (claims[at].priority, &claims[at].purpose) == (claim.priority, &claim.purpose) => return,
            Ok(at) => (claims[at].priority, claims[at].purpose) = (claim.priority, claim.purpose),
            Err(at) => claims.insert(at, claim),
        }
        self.networks.extend(network(identifier).map(|net| (net, identifier.clone())));
        self.unresolved.insert(identifier.clone());
    }

    pub fn remove(&mut self, identifier: &Identifier, cluster: &ClusterName) {
        let Some(claims) = self.by_identifier.get_mut(identifier) else { return };
        claims.retain(|claim| claim.cluster != *cluster);
        if claims.is_empty() {
            self.by_identifier.remove(identifier);
            network(identifier).map(|net| self.networks.remove(&(net, identifier.clone())));
        }
        self.unresolved.insert(identifier.clone());
    }

    /// Returns the clusters that have won or lost a claim.
    pub fn resolve(&mut self) -> BTreeSet<ClusterName> {
        let (mut changed, mut widest) = (BTreeSet::new(), BTreeSet::new());
        for identifier in std::mem::take(&mut self.unresolved) {
            match network(&identifier) {
                Some(net) => _ = widest.insert(around(&self.networks, net).last().map_or(net, |(outer, _)| *outer)),
                None => self.resolve_among(&[identifier], &mut changed),
            }
        }
        // Networks overlap only by nesting, so a conflict never reaches out of the widest one.
        for net in widest {
            let nested: Vec<_> = inside(&self.networks, net).map(|(_, identifier)| identifier.clone()).collect();
            self.resolve_among(&nested, &mut changed);
        }
        changed
    }

    /// Grants the claims to `identifiers` in order of priority, each unless another cluster holds one that it overlaps.
    fn resolve_among(&mut self, identifiers: &[Identifier], changed: &mut BTreeSet<ClusterName>) {
        let claims_to = |identifier: &Identifier| self.by_identifier.get(identifier).into_iter().flatten();
        let mut queue: Vec<(&Identifier, &Claim)> =
            identifiers.iter().flat_map(|it| claims_to(it).map(move |claim| (it, claim))).collect();
        queue.sort_by_key(|(_, claim)| (claim.priority, &claim.cluster));
        let (mut owners, mut owned, mut updates) = (BTreeMap::<_, &ClusterName>::new(), Networks::new(), Vec::new());
        for (identifier, claim) in queue {
            let net = network(identifier);
            let overlapping = net.iter().flat_map(|net| around(&owned, *net).chain(inside(&owned, *net)));
            let conflict = [identifier].into_iter().chain(overlapping.map(|(_, theirs)| theirs)).find_map(|theirs| {
                let owner = owners.get(theirs).copied().filter(|owner| **owner != claim.cluster)?;
                Some(Box::new((theirs.clone(), owner.clone())))
            });
            if conflict.is_none() {
                owners.insert(identifier, &claim.cluster);
                owned.extend(net.map(|net| (net, identifier.clone())));
            }
            if conflict != claim.conflict {
                updates.push((identifier, claim.cluster.clone(), conflict));
            }
        }
        for (identifier, cluster, conflict) in updates {
            if let Some(claims) = self.by_identifier.get_mut(identifier)
                && let Ok(at) = position(claims, &cluster)
            {
                claims[at].conflict = conflict;
            }
            changed.insert(cluster);
        }
    }

    pub fn get(&self, identifier: &Identifier, cluster: &ClusterName) -> Option<&Claim> {
        let claims = self.by_identifier.get(identifier)?;
        claims.get(position(claims, cluster).ok()?)
    }

    pub fn owner(&self, identifier: &Identifier) -> Option<&Claim> {
        self.by_identifier.get(identifier)?.iter().find(|claim| claim.conflict.is_none())
    }

    /// The owner of a network that contains this address.
    pub fn network_owner(&self, address: &Identifier) -> Option<&Claim> {
        let net = network(address)?;
        inside(&self.networks, net).chain(around(&self.networks, net)).find_map(|(_, it)| self.owner(it))
    }
}
