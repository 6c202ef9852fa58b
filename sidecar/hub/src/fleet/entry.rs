//! One Spoke's entry in the fleet index: the Spoke, its Secrets, and the routes that follow from them.

use std::{collections::BTreeSet, sync::Arc};

use kube::ResourceExt;
use spokegate_api::{
    AgentTooOld, RELEASE, check_release,
    labels::SET_MEMBER_PREFIX,
    spoke::{
        self, CLUSTER_SET_LABEL, EARLIER_AGENT, EARLIER_AGENT_ANNOTATION, READY, REJOIN_ANNOTATION, Spoke,
        WRONG_CLUSTER,
    },
};
use spokegate_k8s::ObjectMap;
use spokegate_pki::issue::PublicKey;
use spokegate_services::SpokeIdentifiers;
use spokegate_storage::{
    enrolment::Enrolment,
    hub_secret::{HubSecret, HubSecretContent, PendingJoin, enrolment_name},
    join_bundle,
    role_report::RoleReport,
};
use spokegate_tunnel::{Route, Transport};
use spokegate_types::{
    config::{Capability, SpokeRoute},
    names::{ClusterName, EnrolmentId},
};

use super::{
    parsed_spoke::ParsedSpoke,
    pass_through::EffectivePassThrough,
    transport::{self, TransportError},
};
use crate::agent_issuer::AgentIssuer;

#[derive(Clone, PartialEq)]
pub struct SpokeEntry {
    pub name: ClusterName,
    pub spoke: Arc<Spoke>,
    /// If the stored one is damaged, this has its metadata and the last good content.
    pub enrolment_secret: Option<Arc<HubSecret>>,
    pub is_enrolment_damaged: bool,
    pub join_secret: Option<Arc<HubSecret>>,
    /// The parsed `spec.agentPublicKey`.
    pub key: Option<PublicKey>,
    /// The parsed `spec.agentIssuer`.
    pub issuer: Option<Arc<AgentIssuer>>,
    pub transport: Transport,
    /// Each once.
    pub cluster_sets: Vec<String>,
    /// What is wrong with the spec, or with a Secret that it depends on.
    pub problem: Option<String>,
    pub pass_through: Option<EffectivePassThrough>,
    transport_problem: Option<String>,
    /// Each field of the spec was read, or has its last good value.
    is_spec_known: bool,
    /// This replica has seen a `spec.agentPublicKey` that differs from the enrolled key.
    was_voided: bool,
}

pub(super) fn is_enrolment_or_join(secret: &HubSecret) -> bool {
    matches!(secret.content, HubSecretContent::Enrolment(_) | HubSecretContent::PendingJoin(_))
}

impl SpokeEntry {
    /// `previous` is the entry that this one replaces. What can no longer be read keeps its value from there.
    pub(super) fn new(
        name: ClusterName,
        parsed: &ParsedSpoke,
        secrets: &ObjectMap<HubSecret>,
        previous: Option<&Self>,
    ) -> Self {
        let last_good = previous.filter(|it| it.is_spec_known && it.spoke.metadata.uid == parsed.spoke.metadata.uid);
        let (spoke, spec_problem) = (parsed.completed_from(last_good.map(|it| &it.spoke.spec)), parsed.problem());
        let is_spec_known = spec_problem.is_none() || last_good.is_some();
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
        let issuer = AgentIssuer::read(&spoke.spec).map_err(|error| error.to_string());
        let transport = match spec_problem.clone().filter(|_| !is_spec_known) {
            Some(problem) => Err(TransportError::UnreadableSpec(problem)),
            None => transport::read(&spoke.spec, secrets),
        };
        let transport_problem = transport.as_ref().err().map(ToString::to_string);
        let enrolment_problem = enrolment_secret.as_ref().and_then(|secret| match &secret.content {
            HubSecretContent::Enrolment(Err(error)) => {
                Some(format!("cannot use the Secret {}: {error}; restore it, or join again", enrolment_name(&name)))
            }
            _ => None,
        });
        let is_enrolment_damaged = enrolment_problem.is_some();
        let enrolment_secret = enrolment_secret.map(|secret| {
            let last = previous.and_then(|it| it.enrolment_secret.as_ref());
            let last = last.filter(|last| is_enrolment_damaged && last.metadata.uid == secret.metadata.uid);
            let content = last.and_then(|last| last.enrolment()).map(|it| HubSecretContent::Enrolment(Ok(it.clone())));
            content.map_or(secret.clone(), |content| Arc::new(HubSecret { metadata: secret.metadata.clone(), content }))
        });
        let stored = enrolment_secret.as_ref().and_then(|secret| secret.enrolment());
        let voided = previous.and_then(Self::newly_void);
        Self {
            problem: spec_problem
                .or(issuer.clone().err())
                .or(key.clone().err())
                .or(transport_problem.clone())
                .or(enrolment_problem),
            is_enrolment_damaged,
            is_spec_known,
            key: key.unwrap_or_default(),
            issuer: issuer.unwrap_or_default().map(Arc::new),
            transport_problem,
            transport: transport.unwrap_or(Transport::Unusable),
            cluster_sets: cluster_sets(&spoke),
            pass_through: None,
            was_voided: stored.zip(voided).is_some_and(|(stored, voided)| stored.id == voided.id),
            name,
            spoke,
            enrolment_secret,
            join_secret,
        }
    }

    pub(super) fn with_pass_through(self, pass_through: Option<EffectivePassThrough>) -> Self {
        Self { pass_through, ..self }
    }

    pub(super) fn identifiers(&self) -> SpokeIdentifiers<'_> {
        SpokeIdentifiers {
            created: self.spoke.creation_timestamp().map_or(0, |time| time.0.as_second()),
            cluster_sets: &self.cluster_sets,
            extra: self.spoke.spec.extra_identifiers.as_deref().unwrap_or_default(),
            assigned: self.spoke.status.as_ref().and_then(|it| it.agent_identifiers.as_deref()).unwrap_or_default(),
        }
    }

    /// The user's Secret that its transport may depend on.
    pub(super) fn tls_secret_name(&self) -> Option<&String> {
        self.spoke.spec.konnectivity.as_ref().map(|proxy| &proxy.secret_name)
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

    pub fn has_capability(&self, capability: Capability) -> bool {
        self.enrolment().is_some_and(|enrolment| enrolment.agent.known_capabilities().contains(&capability))
    }

    /// What the agent has bound. A report from a backup does not count, since the bindings may have changed since.
    pub fn role_report(&self) -> Option<&RoleReport> {
        let secret_uid = self.enrolment_secret.as_ref()?.metadata.uid.as_deref();
        self.enrolment().filter(|enrolment| !enrolment.is_restored(secret_uid))?.roles.as_ref()
    }

    pub fn too_old(&self) -> Option<AgentTooOld> {
        check_release(RELEASE, self.enrolment()?.agent.release).err()
    }

    /// Whether no agent has joined this Spoke, and one that joined an earlier Spoke of its name has been refused.
    pub fn has_earlier_agent(&self) -> bool {
        let marked = self.spoke.annotations().get(EARLIER_AGENT_ANNOTATION);
        marked.is_some() && marked == self.spoke.metadata.uid.as_ref() && self.awaits_first_bundle_use()
    }

    pub fn awaits_first_bundle_use(&self) -> bool {
        self.own_enrolment().is_none() && !self.is_enrolment_damaged && !self.joins_without_bundle()
    }

    /// Why the cluster gets no user traffic.
    pub fn unavailable(&self) -> Option<String> {
        // Without tunnels, only the leader's control channel shows which cluster answers.
        let is_wrong_cluster =
            !self.is_tunnelled() && self.spoke.condition(READY).is_some_and(|it| it.reason == WRONG_CLUSTER);
        (self.transport_problem.clone())
            .or_else(|| self.too_old().map(|error| error.to_string()))
            .or_else(|| {
                is_wrong_cluster
                    .then(|| "another cluster answers at its address; see the Spoke's Ready condition".into())
            })
            .or_else(|| self.has_earlier_agent().then(|| format!("{EARLIER_AGENT}, and has not joined this one")))
    }

    /// Whether `spec.agentPublicKey` or `spec.agentIssuer` is set, even to an invalid value.
    fn joins_without_bundle(&self) -> bool {
        let spec = &self.spoke.spec;
        spec.agent_issuer.is_some() || spec.agent_public_key.as_ref().is_some_and(|pem| !pem.trim().is_empty())
    }

    /// Whether its agent may join again at any time.
    pub fn rejoins_alone(&self) -> bool {
        self.key.is_some() || self.issuer.is_some()
    }

    pub fn wants_join_bundle(&self) -> bool {
        let is_rejoin_requested = |enrolment: &Enrolment| {
            self.rejoin_request().is_some() && self.rejoin_request() != enrolment.rejoin_request.as_ref()
        };
        !self.joins_without_bundle() && self.enrolment().is_none_or(is_rejoin_requested)
    }

    /// The usable join bundle. It stays valid after the enrolment is written until the agent has its certificate, so
    /// that a crash between the two does not lock the agent out.
    pub fn pending_join(&self) -> Option<&PendingJoin> {
        let pending_join = self.join_secret.as_ref()?.pending_join()?;
        let is_awaiting_certificate = self.enrolment().is_some_and(|enrolment| enrolment.id == pending_join.id);
        let is_latest =
            self.rejoin_request().is_none() || self.rejoin_request() == pending_join.rejoin_request.as_ref();
        (is_latest && (self.wants_join_bundle() || is_awaiting_certificate && !self.joins_without_bundle()))
            .then_some(pending_join)
    }

    /// The id in the join certificate that is admitted, if any is.
    pub fn join_id(&self) -> Option<EnrolmentId> {
        match (&self.key, &self.issuer) {
            (Some(key), _) => key.id().parse().ok(),
            (None, Some(issuer)) => Some(issuer.join_id.clone()),
            (None, None) => self.pending_join().map(|pending_join| pending_join.id.clone()),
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

    pub fn compresses(&self, is_link_slow: bool) -> bool {
        let is_wanted = match self.spoke.spec.compression {
            spoke::Compression::Auto => is_link_slow,
            spoke::Compression::On => true,
            spoke::Compression::Off => false,
        };
        is_wanted && self.has_capability(Capability::Compression)
    }

    pub fn filter_route(&self) -> SpokeRoute {
        let mut capabilities = self.enrolment().map(|it| it.agent.known_capabilities()).unwrap_or_default();
        // Until the agent has reported, any policy's group may have a binding of any role.
        capabilities.retain(|it| *it != Capability::AccessGroups || self.role_report().is_some());
        SpokeRoute {
            server_name: self.enrolment().map(|enrolment| self.name.data_server_name(&enrolment.id)),
            suspended: self.spoke.spec.suspended,
            recording: self.spoke.spec.recording.unwrap_or_default().into(),
            cluster_sets: self.cluster_sets.clone(),
            pass_through: (self.pass_through.as_ref())
                .filter(|effective| effective.route.allowed.allows_any())
                .map(|effective| Box::new(effective.route.clone())),
            unavailable: self.unavailable(),
            capabilities,
            bindings: self.role_report().map(RoleReport::bindings).unwrap_or_default(),
            bound_policies: self.role_report().map(RoleReport::bound_policies).unwrap_or_default(),
            ..SpokeRoute::default()
        }
    }
}

fn cluster_sets(spoke: &Spoke) -> Vec<String> {
    let by_selector = spoke.labels().keys().filter_map(|key| key.strip_prefix(SET_MEMBER_PREFIX));
    let sets: BTreeSet<_> = by_selector.chain(spoke.labels().get(CLUSTER_SET_LABEL).map(String::as_str)).collect();
    sets.into_iter().map(Into::into).collect()
}
