//! The enrolment state of an agent, derived from its settings, its store and the time.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use spokegate_api::{Address, format, settings::AgentSettings, timestamp::rfc3339};
use spokegate_control::agent_identity::StoredIdentity;
use spokegate_pki::issue::{IssuedCertificate, LeafSpec, PrivateKey};
use spokegate_storage::{fleet_ca, join_bundle::JoinBundle};
use spokegate_types::names::{ClusterName, Role};

use super::store::StoredSecrets;

/// The agent's settings, validated.
pub struct EnrolmentConfig {
    pub cluster: ClusterName,
    pub addresses: Vec<Address>,
    pub cas: Vec<IssuedCertificate>,
    join_secret: String,
    identity_secret: String,
}

impl EnrolmentConfig {
    pub fn new(settings: &AgentSettings) -> anyhow::Result<Self> {
        let addresses = settings.hub.addresses.iter();
        let ca = settings.hub.ca_pem();
        Ok(Self {
            cluster: settings.cluster_name.parse().context("cannot use clusterName")?,
            addresses: (addresses.map(|text| text.parse().with_context(|| format!("cannot use hub address {text:?}"))))
                .collect::<anyhow::Result<_>>()?,
            cas: ca.map_or(Ok(Vec::new()), IssuedCertificate::chain_from_pem).context("cannot use hub.ca")?,
            join_secret: settings.join_secret.clone(),
            identity_secret: settings.identity_secret.clone(),
        })
    }

    /// `learned`, and the configured addresses after them, each once.
    pub fn addresses_with<'a>(&'a self, learned: impl IntoIterator<Item = &'a Address>) -> Vec<Address> {
        let mut seen = std::collections::BTreeSet::new();
        learned.into_iter().chain(&self.addresses).filter(|address| seen.insert(*address)).cloned().collect()
    }
}

/// A certificate and its key, and the CAs that verify the hub.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentCredentials {
    pub certificate: IssuedCertificate,
    pub key: PrivateKey,
    pub trust: Vec<IssuedCertificate>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JoinRequest {
    pub credentials: AgentCredentials,
    pub addresses: Vec<Address>,
    /// By a join bundle; else by a public key that the Spoke names.
    pub by_bundle: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use tls.key of the Secret {secret}: {reason}; restore it, or delete it and join again")]
pub struct KeyError {
    secret: String,
    reason: String,
}

/// Why the agent has no valid certificate.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum IdentityError {
    #[error("this cluster has not joined yet")]
    NotJoined,
    #[error("cannot use identity.json of the Secret {secret}: {reason}")]
    Malformed { secret: String, reason: String },
    #[error("this agent joined as {joined}, but clusterName is {configured}")]
    WrongCluster { joined: ClusterName, configured: ClusterName },
    #[error("the key in the Secret {secret} is not the one that joined")]
    WrongKey { secret: String },
    #[error("the agent's certificate expired at {}", rfc3339(*.0))]
    Expired(SystemTime),
}

/// Why the agent cannot use its join bundle.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BundleError {
    #[error("there is no join bundle in the Secret {secret}")]
    Missing { secret: String },
    #[error("the join bundle in the Secret {secret} is wrong: {reason}")]
    Malformed { secret: String, reason: String },
    #[error("the join bundle is wrong: it is for {bundle}, not {configured}")]
    WrongCluster { bundle: ClusterName, configured: ClusterName },
    #[error("the join bundle expired at {}", rfc3339(*.0))]
    Expired(SystemTime),
}

#[derive(Debug, PartialEq)]
pub struct AgentState {
    pub key: PrivateKey,
    /// The last identity from the hub, even if it has expired.
    pub identity: Option<StoredIdentity>,
    /// The enrolled agent's credentials, or why it has none.
    pub enrolled: Result<AgentCredentials, IdentityError>,
    /// How it can join or rejoin, or why it cannot. `Err(None)`, as for a used bundle, needs no message.
    pub join_request: Result<JoinRequest, Option<BundleError>>,
}

impl AgentState {
    /// Reuses the self-signed certificate of `previous`, since a new one would reconnect the tunnels.
    pub fn derive(
        configured: &EnrolmentConfig,
        stored: &StoredSecrets,
        key_pem: &str,
        previous: Option<&Self>,
        now: SystemTime,
    ) -> Result<Self, KeyError> {
        let secret = &configured.identity_secret;
        let key = PrivateKey::from_pem(key_pem)
            .map_err(|error| KeyError { secret: secret.clone(), reason: error.to_string() })?;
        let identity = match stored.identity.as_ref().map(|text| format::read::<StoredIdentity>(text.as_bytes())) {
            None => Err(IdentityError::NotJoined),
            Some(Err(error)) => Err(IdentityError::Malformed { secret: secret.clone(), reason: error.to_string() }),
            Some(Ok(identity)) => match identity.enrolment() {
                Some((cluster, _)) if *cluster != configured.cluster => {
                    Err(IdentityError::WrongCluster { joined: cluster.clone(), configured: configured.cluster.clone() })
                }
                _ if identity.certificate.public_key != key.public() => {
                    Err(IdentityError::WrongKey { secret: secret.clone() })
                }
                _ => Ok(identity),
            },
        };
        let enrolled = identity.as_ref().map_err(IdentityError::clone).and_then(|identity| {
            let certificate = identity.certificate.clone();
            if now > certificate.not_after {
                return Err(IdentityError::Expired(certificate.not_after));
            }
            Ok(AgentCredentials { certificate, key: key.clone(), trust: identity.config.trust.clone() })
        });
        let identity = identity.ok();
        let join_request = by_bundle(configured, stored, identity.as_ref(), now)
            .or_else(|reason| by_key(configured, &key, identity.as_ref(), previous).ok_or(reason));
        Ok(Self { key, identity, enrolled, join_request })
    }

    /// When the first certificate expires, which changes the state.
    pub fn next_expiry(&self) -> Option<SystemTime> {
        let joining = self.join_request.iter().map(|join_request| &join_request.credentials);
        self.enrolled.iter().chain(joining).map(|credentials| credentials.certificate.not_after).min()
    }

    /// Why the agent is not ready, given the status of its tunnels and its join tunnels.
    pub fn readiness(
        &self,
        configured: &EnrolmentConfig,
        tunnels: &Result<(), String>,
        join_status: Option<&Result<(), String>>,
    ) -> Result<(), String> {
        let tunnelled = self.identity.as_ref().is_some_and(|identity| identity.config.tunnelled);
        let cause = match (&self.enrolled, tunnels) {
            (Err(error), _) => error.to_string(),
            (Ok(_), Err(reason)) if tunnelled => reason.clone(),
            (Ok(_), _) => return Ok(()),
        };
        let cluster = &configured.cluster;
        // The hub may still count this cluster as joined, and `join` then needs the flag.
        let advice =
            format!("run `spokegate join {cluster} --again` on the hub, and give its values to this agent's chart");
        Err(match (&self.join_request, join_status) {
            (Ok(JoinRequest { by_bundle: true, .. }), Some(Err(reason))) => format!("{cause}; joining: {reason}"),
            (Ok(_), Some(Err(reason))) => {
                format!("{cause}; joining by the public key {}: {reason}", self.key.public().id())
            }
            (Ok(_), _) if self.enrolled.is_err() => format!("{cause}; waiting for the hub to sign its key"),
            (Err(Some(reason)), _) => format!("{cause}; {reason}; {advice}"),
            (Err(None), _) if self.enrolled.is_err() => format!("{cause}; {advice}"),
            _ => cause,
        })
    }
}

fn by_bundle(
    configured: &EnrolmentConfig,
    stored: &StoredSecrets,
    identity: Option<&StoredIdentity>,
    now: SystemTime,
) -> Result<JoinRequest, Option<BundleError>> {
    let secret = &configured.join_secret;
    let Some(text) = stored.bundle.as_deref().filter(|text| !text.trim().is_empty()) else {
        return Err(identity.is_none().then(|| BundleError::Missing { secret: secret.clone() }));
    };
    let bundle = JoinBundle::decode(text)
        .map_err(|error| BundleError::Malformed { secret: secret.clone(), reason: error.to_string() })?;
    let (cluster, id) = bundle.enrolment().ok_or(None)?;
    if *cluster != configured.cluster {
        let configured = configured.cluster.clone();
        return Err(Some(BundleError::WrongCluster { bundle: cluster.clone(), configured }));
    }
    let supersedes_bundle = |identity: &StoredIdentity| {
        identity.enrolment() == Some((cluster, id)) || bundle.certificate.issued_at() < identity.join_issued_at
    };
    if identity.is_some_and(supersedes_bundle) {
        return Err(None);
    }
    if now > bundle.certificate.not_after {
        return Err(Some(BundleError::Expired(bundle.certificate.not_after)));
    }
    Ok(JoinRequest {
        addresses: configured.addresses_with(&bundle.addresses),
        credentials: AgentCredentials { certificate: bundle.certificate, key: bundle.key, trust: bundle.trust },
        by_bundle: true,
    })
}

fn by_key(
    configured: &EnrolmentConfig,
    key: &PrivateKey,
    identity: Option<&StoredIdentity>,
    previous: Option<&AgentState>,
) -> Option<JoinRequest> {
    if configured.cas.is_empty() && !identity.is_some_and(|identity| identity.config.joins_by_key) {
        return None;
    }
    let is_superseded =
        |ca: &IssuedCertificate| identity.is_some_and(|identity| identity.superseded_cas.contains(&fleet_ca::id(ca)));
    let learned = identity.iter().flat_map(|identity| &identity.config.trust);
    let trust = configured.cas.iter().filter(|ca| !is_superseded(ca)).chain(learned).cloned().collect();
    let previous = previous.and_then(|previous| previous.join_request.as_ref().ok());
    let certificate = match previous.filter(|previous| previous.credentials.key == *key) {
        Some(previous) => previous.credentials.certificate.clone(),
        None => {
            let role = Role::Join(configured.cluster.clone(), key.public().id().parse().ok()?);
            key.self_signed(&LeafSpec::fleet(role, Duration::ZERO)).ok()?
        }
    };
    Some(JoinRequest {
        credentials: AgentCredentials { certificate, key: key.clone(), trust },
        addresses: configured.addresses_with(identity.into_iter().flat_map(StoredIdentity::addresses)),
        by_bundle: false,
    })
}
