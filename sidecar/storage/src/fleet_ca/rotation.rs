//! Rotation of the fleet CA, as a pure function from one stored state to the next.
//!
//! The stages: trust both CAs, sign with the new one, drop the old one. A stage ends when every agent has applied it or
//! the deadline has passed.

use std::time::{Duration, SystemTime};

use spokegate_api::{settings::Certificates, spoke::Spoke};
use spokegate_pki::issue::{CertificateAuthority, IssueError};

use super::state::{FleetCa, RetiredCa, Rotation, id};

/// The control channel reaches one replica of an agent. The other replicas and every Envoy follow within this time.
const PROPAGATION_DELAY: Duration = Duration::from_secs(5);
/// With a leaked key, a stage waits only as long as it takes to reach a fleet that is online.
const FORCED_DEADLINE: Duration = Duration::from_secs(60);
/// rustls follows six intermediates at most.
const MAX_RETIRED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RotationRequest {
    Staged,
    /// Waits only briefly, and does not cross-sign, so an agent that misses it must join again.
    Forced,
}

impl RotationRequest {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Staged => "staged",
            Self::Forced => "forced",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Staged, Self::Forced].into_iter().find(|request| request.as_str().eq_ignore_ascii_case(text.trim()))
    }
}

/// One agent's certificate and trusted CAs, from its Spoke's status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentTrustStatus {
    pub cluster: String,
    pub issuer: Option<String>,
    pub trusted_cas: Vec<String>,
    pub expiry: Option<SystemTime>,
    pub suspended: bool,
}

impl From<&Spoke> for AgentTrustStatus {
    fn from(spoke: &Spoke) -> Self {
        let status = spoke.status.as_ref();
        Self {
            cluster: spoke.metadata.name.clone().unwrap_or_default(),
            issuer: status.and_then(|status| status.certificate_issuer.clone()),
            trusted_cas: status.map(|status| status.trusted_cas.clone()).unwrap_or_default(),
            expiry: status.and_then(|status| Some(status.certificate_expiry.as_ref()?.0.into())),
            suspended: spoke.spec.suspended,
        }
    }
}

pub struct RotationInput<'a> {
    pub now: SystemTime,
    pub request: Option<RotationRequest>,
    /// `Some` if `existingCASecret` is set, with that CA if it is usable.
    pub existing_ca: Option<Option<&'a CertificateAuthority>>,
    /// Every cluster that has joined.
    pub agents: &'a [AgentTrustStatus],
    pub settings: &'a Certificates,
}

impl RotationInput<'_> {
    /// The CA that a rotation would lead to. There is none while the user-supplied CA is unusable.
    fn successor(&self) -> Result<Option<CertificateAuthority>, IssueError> {
        match self.existing_ca {
            Some(existing) => Ok(existing.cloned()),
            None => CertificateAuthority::generate("Spokegate fleet CA", self.now, self.settings.ca_lifetime).map(Some),
        }
    }

    /// Both stages must fit in the old CA's remaining lifetime.
    fn deadline(&self, forced: bool, old_expiry: SystemTime) -> SystemTime {
        let wait = self.settings.stage_deadline.min(old_expiry.duration_since(self.now).unwrap_or_default() / 3);
        self.now + if forced { wait.min(FORCED_DEADLINE) } else { wait }
    }
}

impl FleetCa {
    pub fn create(input: &RotationInput) -> Result<Option<Self>, IssueError> {
        Ok(input.successor()?.map(Self::new))
    }

    /// The agents that the current stage waits for, excluding those that cannot connect.
    pub fn pending_agents<'a>(&self, agents: &'a [AgentTrustStatus], now: SystemTime) -> Vec<&'a str> {
        let known: Vec<String> = self.known_cas().iter().map(id).collect();
        let (incoming, signer) = (self.incoming().map(id), self.signer_id());
        let can_connect = |agent: &&AgentTrustStatus| {
            !agent.suspended
                && agent.expiry.is_none_or(|expiry| expiry > now)
                && agent.issuer.as_ref().is_none_or(|issuer| known.contains(issuer))
        };
        let is_behind = |agent: &&AgentTrustStatus| match &incoming {
            Some(incoming) => !agent.trusted_cas.contains(incoming),
            None => self.rotation.is_some() && agent.issuer.as_ref() != Some(&signer),
        };
        agents.iter().filter(can_connect).filter(is_behind).map(|agent| agent.cluster.as_str()).collect()
    }

    /// The time of the next time-driven transition.
    pub fn next_transition_at(&self, has_existing_ca: bool) -> Option<SystemTime> {
        match &self.rotation {
            Some(rotation) => Some(rotation.ends_at.unwrap_or(rotation.deadline)),
            None => (!has_existing_ca).then(|| self.signer.certificate().renew_at()),
        }
    }

    /// The next state, which is this one if nothing is to be done.
    pub fn next_state(&self, input: &RotationInput) -> Result<Self, IssueError> {
        let (mut next, now) = (self.clone(), input.now);
        if let Some(Some(existing)) = input.existing_ca {
            next.adopt_renewed_certificate(existing);
        }
        if now >= next.signer.certificate().not_after {
            // Every leaf has expired with the CA, so there is no agent to wait for.
            return match next.rotation.take().and_then(|rotation| rotation.incoming) {
                Some(signer) => Ok(Self::new(signer)),
                None => Ok(Self::create(input)?.unwrap_or_else(|| self.clone())),
            };
        }
        if input.request == Some(RotationRequest::Forced) {
            next.force(input)?;
        } else if next.rotation.is_some() {
            next.advance(input)?;
        } else if next.needs_rotation(input)
            && let Some(incoming) = input.successor()?
        {
            next.begin(Some(incoming), false, input);
        }
        Ok(next)
    }

    /// A new certificate for the same key needs no rotation: both verify the same leaves.
    fn adopt_renewed_certificate(&mut self, existing: &CertificateAuthority) {
        let incoming = self.rotation.as_mut().and_then(|rotation| rotation.incoming.as_mut());
        for ca in incoming.into_iter().chain([&mut self.signer]).filter(|ca| ca.key() == existing.key()) {
            *ca = existing.clone();
        }
    }

    fn needs_rotation(&self, input: &RotationInput) -> bool {
        match input.existing_ca {
            Some(existing) => existing.is_some_and(|existing| existing.key() != self.signer.key()),
            None => input.request.is_some() || input.now >= self.signer.certificate().renew_at(),
        }
    }

    fn begin(&mut self, incoming: Option<CertificateAuthority>, forced: bool, input: &RotationInput) {
        let outgoing = self.rotation.take().map(|rotation| rotation.outgoing).unwrap_or_default();
        let deadline = input.deadline(forced, self.signer.certificate().not_after);
        self.rotation = Some(Rotation { incoming, outgoing, forced, deadline, ends_at: None });
    }

    /// A generated incoming CA was stored beside the leaked one, so it is replaced too.
    fn force(&mut self, input: &RotationInput) -> Result<(), IssueError> {
        self.retired.clear();
        let incoming = input.successor()?.filter(|successor| successor.key() != self.signer.key());
        if incoming.is_some() || self.rotation.is_some() {
            self.begin(incoming, true, input);
        }
        Ok(())
    }

    fn advance(&mut self, input: &RotationInput) -> Result<(), IssueError> {
        let now = input.now;
        let all_updated = self.pending_agents(input.agents, now).is_empty();
        let Some(rotation) = &mut self.rotation else { return Ok(()) };
        match rotation.ends_at {
            None if all_updated || now >= rotation.deadline => rotation.ends_at = Some(now + PROPAGATION_DELAY),
            Some(ends_at) if now >= ends_at => match rotation.incoming.take() {
                None => self.rotation = None,
                Some(incoming) => {
                    let old = std::mem::replace(&mut self.signer, incoming);
                    if !rotation.forced {
                        let cross_certificate = old.cross_sign(self.signer.certificate(), now)?;
                        self.retired.retain(|retired| retired.cross_certificate.not_after > now);
                        self.retired.insert(0, RetiredCa { certificate: old.certificate().clone(), cross_certificate });
                        self.retired.truncate(MAX_RETIRED);
                    }
                    rotation.outgoing.push(old.certificate().clone());
                    rotation.deadline = input.deadline(rotation.forced, old.certificate().not_after);
                    rotation.ends_at = None;
                }
            },
            _ => {}
        }
        Ok(())
    }
}
