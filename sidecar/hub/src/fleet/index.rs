//! The fleet index, which every replica derives from Spokes and Secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::ResourceExt;
use spokegate_api::{
    AddressError, AgentTooOld, RELEASE, check_release,
    settings::HubSettings,
    spoke::{self, CLUSTER_SET_LABEL, JOINED_ANNOTATION, READY, REJOIN_ANNOTATION, Spoke, SpokeSpec, WRONG_CLUSTER},
};
use spokegate_k8s::ObjectMap;
use spokegate_pki::issue::PublicKey;
use spokegate_services::{ExposedServices, IdentifierTable, SpokeIdentifiers};
use spokegate_storage::{
    enrolment::Enrolment,
    hub_secret::{HubSecret, HubSecretContent, PendingJoin, enrolment_name},
    join_bundle,
};
use spokegate_tunnel::{KonnectivityMode, KonnectivityProxy, Route, Transport};
use spokegate_types::{
    config::SpokeRoute,
    names::{ClusterName, EnrolmentId},
};

use super::pass_through::{EffectivePassThrough, KeyOwners};
use crate::konnectivity::{self, TlsConfigError};

#[derive(Default, PartialEq)]
pub struct FleetIndex {
    pub entries: BTreeMap<ClusterName, Arc<SpokeEntry>>,
    pub identifiers: IdentifierTable,
    /// Secrets whose Spoke is gone.
    pub orphans: Vec<Arc<HubSecret>>,
    /// Whether a joined Spoke, an enrolment or a join Secret shows that a fleet CA has existed.
    pub had_ca: bool,
}

#[derive(PartialEq)]
pub struct SpokeEntry {
    pub name: ClusterName,
    pub spoke: Arc<Spoke>,
    pub enrolment_secret: Option<Arc<HubSecret>>,
    pub join_secret: Option<Arc<HubSecret>>,
    /// The parsed `spec.agentPublicKey`.
    pub key: Option<PublicKey>,
    pub transport: Transport,
    /// What is wrong with the spec, or with a Secret that it depends on.
    pub problem: Option<String>,
    pub pass_through: Option<EffectivePassThrough>,
    transport_problem: Option<String>,
    /// This replica has seen a `spec.agentPublicKey` that differs from the enrolled key.
    was_voided: bool,
}

impl FleetIndex {
    /// `voided` holds the results of [`SpokeEntry::newly_void`] in the previous index.
    pub fn derive(
        settings: &HubSettings,
        exposed: &ExposedServices,
        spokes: &ObjectMap<Spoke>,
        secrets: &ObjectMap<HubSecret>,
        voided: &BTreeSet<EnrolmentId>,
    ) -> Self {
        let entries: Vec<_> = (spokes.iter())
            .filter_map(|(name, spoke)| Some(SpokeEntry::new(name.parse().ok()?, spoke.clone(), secrets, voided)))
            .collect();
        let owners = KeyOwners::new(entries.iter().filter_map(|it| Some((&it.name, it.own_enrolment()?))));
        let with_pass_through = |entry: SpokeEntry| {
            let derive = |enrolment| EffectivePassThrough::derive(&entry.spoke, enrolment, &owners);
            let pass_through = entry.enrolment().and_then(derive);
            (entry.name.clone(), Arc::new(SpokeEntry { pass_through, ..entry }))
        };
        let entries: BTreeMap<_, _> = entries.into_iter().map(with_pass_through).collect();
        let claims = entries.values().map(|entry| SpokeIdentifiers {
            cluster: &entry.name,
            created: entry.spoke.creation_timestamp().map_or(0, |time| time.0.as_second()),
            cluster_set: entry.cluster_set(),
            extra: entry.spoke.spec.extra_identifiers.as_deref().unwrap_or_default(),
            assigned: entry.spoke.status.as_ref().and_then(|it| it.agent_identifiers.as_deref()).unwrap_or_default(),
        });
        let spoke_uid = |secret: &HubSecret| spokes.get(secret.cluster()?)?.metadata.uid.as_deref();
        Self {
            identifiers: IdentifierTable::derive(settings, exposed, claims),
            orphans: secrets.values().filter(|secret| secret.is_orphaned(spoke_uid(secret))).cloned().collect(),
            had_ca: spokes.values().any(|spoke| spoke.annotations().contains_key(JOINED_ANNOTATION))
                || secrets.values().any(|secret| is_enrolment_or_join(secret)),
            entries,
        }
    }
}

fn is_enrolment_or_join(secret: &HubSecret) -> bool {
    matches!(secret.content, HubSecretContent::Enrolment(_) | HubSecretContent::PendingJoin(_))
}

impl SpokeEntry {
    fn new(
        name: ClusterName,
        spoke: Arc<Spoke>,
        secrets: &ObjectMap<HubSecret>,
        voided: &BTreeSet<EnrolmentId>,
    ) -> Self {
        let find_secret = |name: String| {
            let secret = secrets.get(&name).filter(|secret| is_enrolment_or_join(secret));
            secret.filter(|secret| !secret.is_orphaned(spoke.metadata.uid.as_deref())).cloned()
        };
        let (enrolment_secret, join_secret) =
            (find_secret(enrolment_name(&name)), find_secret(join_bundle::secret_name(&name)));
        let key = spoke.spec.agent_public_key.as_deref().filter(|pem| !pem.trim().is_empty());
        let key = key.map(PublicKey::from_pem).transpose().map_err(|error| {
            format!("cannot use spec.agentPublicKey: {error}; a key that joined before stays in force")
        });
        let transport = transport(&spoke.spec, secrets);
        let transport_problem = transport.as_ref().err().map(ToString::to_string);
        let enrolment_problem = enrolment_secret.as_ref().and_then(|secret| match &secret.content {
            HubSecretContent::Enrolment(Err(error)) => {
                Some(format!("cannot use the Secret {}: {error}; restore it, or join again", enrolment_name(&name)))
            }
            _ => None,
        });
        let stored = enrolment_secret.as_ref().and_then(|secret| secret.enrolment());
        Self {
            problem: key.as_ref().err().or(transport_problem.as_ref()).cloned().or(enrolment_problem),
            key: key.unwrap_or_default(),
            transport_problem,
            transport: transport.unwrap_or(Transport::Unusable),
            pass_through: None,
            was_voided: stored.is_some_and(|enrolment| voided.contains(&enrolment.id)),
            name,
            spoke,
            enrolment_secret,
            join_secret,
        }
    }

    pub fn cluster_set(&self) -> Option<&str> {
        self.spoke.labels().get(CLUSTER_SET_LABEL).map(String::as_str)
    }

    pub fn is_tunnelled(&self) -> bool {
        self.transport == Transport::Builtin
    }

    pub fn rejoin_request(&self) -> Option<&String> {
        self.spoke.annotations().get(REJOIN_ANNOTATION)
    }

    /// The enrolment that belongs to this Spoke, even if it is void.
    pub fn own_enrolment(&self) -> Option<&Enrolment> {
        let secret = self.enrolment_secret.as_ref()?;
        secret.enrolment().filter(|enrolment| enrolment.belongs_to(&self.spoke, secret.metadata.uid.as_deref()))
    }

    /// An enrolment restored from a backup that did not include this Spoke.
    pub fn unadopted_enrolment(&self) -> Option<&Enrolment> {
        let stored = self.enrolment_secret.as_ref()?.enrolment();
        stored.filter(|stored| stored.voided_at.is_none() && self.own_enrolment().is_none())
    }

    /// The active enrolment. Setting another key in the spec voids it permanently.
    pub fn enrolment(&self) -> Option<&Enrolment> {
        self.own_enrolment()
            .filter(|enrolment| enrolment.voided_at.is_none() && !self.was_voided && !self.spec_key_differs(enrolment))
    }

    /// An enrolment that is void, but not yet marked so in its Secret.
    pub fn newly_void(&self) -> Option<&Enrolment> {
        let is_void = |enrolment: &Enrolment| {
            self.was_voided || (self.spec_key_differs(enrolment) && !enrolment.is_newer_than(&self.spoke))
        };
        self.own_enrolment().filter(|enrolment| enrolment.voided_at.is_none() && is_void(enrolment))
    }

    fn spec_key_differs(&self, enrolment: &Enrolment) -> bool {
        self.key.as_ref().is_some_and(|key| *key != enrolment.key)
    }

    pub fn too_old(&self) -> Option<AgentTooOld> {
        check_release(RELEASE, self.enrolment()?.agent.release).err()
    }

    /// Why the cluster gets no user traffic.
    pub fn unavailable(&self) -> Option<String> {
        // Without tunnels, only the leader's control channel shows which cluster answers.
        let is_wrong_cluster =
            !self.is_tunnelled() && self.spoke.condition(READY).is_some_and(|it| it.reason == WRONG_CLUSTER);
        (self.transport_problem.clone()).or_else(|| self.too_old().map(|error| error.to_string())).or_else(|| {
            is_wrong_cluster.then(|| "another cluster answers at its address; see the Spoke's Ready condition".into())
        })
    }

    /// Whether `spec.agentPublicKey` is set, even to an invalid key.
    fn joins_by_key(&self) -> bool {
        self.spoke.spec.agent_public_key.as_ref().is_some_and(|pem| !pem.trim().is_empty())
    }

    pub fn wants_join_bundle(&self) -> bool {
        let is_rejoin_requested = |enrolment: &Enrolment| {
            self.rejoin_request().is_some() && self.rejoin_request() != enrolment.rejoin_request.as_ref()
        };
        !self.joins_by_key() && self.enrolment().is_none_or(is_rejoin_requested)
    }

    /// The usable join bundle. It stays valid after the enrolment is written until the agent has its certificate, so
    /// that a crash between the two does not lock the agent out.
    pub fn pending_join(&self) -> Option<&PendingJoin> {
        let pending_join = self.join_secret.as_ref()?.pending_join()?;
        let is_awaiting_certificate = self.enrolment().is_some_and(|enrolment| enrolment.id == pending_join.id);
        let is_latest =
            self.rejoin_request().is_none() || self.rejoin_request() == pending_join.rejoin_request.as_ref();
        (is_latest && (self.wants_join_bundle() || is_awaiting_certificate && !self.joins_by_key()))
            .then_some(pending_join)
    }

    /// The id in the join certificate that is admitted, if any is.
    pub fn join_id(&self) -> Option<EnrolmentId> {
        match &self.key {
            Some(key) => key.id().parse().ok(),
            None => self.pending_join().map(|pending_join| pending_join.id.clone()),
        }
    }

    pub fn tunnel_route(&self) -> Route {
        Route {
            enrolment: self.enrolment().map(|enrolment| enrolment.id.clone()),
            join: self.join_id(),
            cluster_uid: self.enrolment().and_then(|enrolment| enrolment.cluster_uid.clone()),
            suspended: self.spoke.spec.suspended,
            transport: self.transport.clone(),
        }
    }

    pub fn filter_route(&self) -> SpokeRoute {
        SpokeRoute {
            server_name: self.enrolment().map(|enrolment| self.name.data_server_name(&enrolment.id)),
            suspended: self.spoke.spec.suspended,
            cluster_set: self.cluster_set().map(str::to_owned),
            pass_through: (self.pass_through.as_ref())
                .filter(|effective| effective.route.allowed.allows_any())
                .map(|effective| Box::new(effective.route.clone())),
            unavailable: self.unavailable(),
            capabilities: self.enrolment().map(|enrolment| enrolment.agent.known_capabilities()).unwrap_or_default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum TransportError {
    #[error("the {0} transport needs spec.{0}")]
    MissingField(&'static str),
    #[error("cannot use spec.{0}.address: {1}")]
    InvalidAddress(&'static str, AddressError),
    #[error(transparent)]
    Tls(#[from] TlsConfigError),
}

fn transport(spec: &SpokeSpec, secrets: &ObjectMap<HubSecret>) -> Result<Transport, TransportError> {
    let address = |field, text: &str| text.trim().parse().map_err(|error| TransportError::InvalidAddress(field, error));
    match spec.transport {
        spoke::Transport::Builtin => Ok(Transport::Builtin),
        spoke::Transport::Direct => {
            let direct = spec.direct.as_ref().ok_or(TransportError::MissingField("direct"))?;
            Ok(Transport::Direct(address("direct", &direct.address)?))
        }
        spoke::Transport::Konnectivity => {
            let proxy = spec.konnectivity.as_ref().ok_or(TransportError::MissingField("konnectivity"))?;
            Ok(Transport::Konnectivity(KonnectivityProxy {
                address: address("konnectivity", &proxy.address)?,
                mode: match proxy.mode {
                    spoke::KonnectivityMode::Grpc => KonnectivityMode::Grpc,
                    spoke::KonnectivityMode::HttpConnect => KonnectivityMode::HttpConnect,
                },
                server_name: proxy.server_name.clone(),
                tls: konnectivity::client(secrets, &proxy.secret_name)?,
            }))
        }
    }
}

pub type SpokeRoutes = BTreeMap<ClusterName, SpokeRoute>;
