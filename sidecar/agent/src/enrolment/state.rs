//! Where an agent stands with its hub, decided from its settings, its store and the time.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use spokegate_api::{address::Address, format, settings::AgentSettings, timestamp::rfc3339};
use spokegate_control::agent_identity::StoredIdentity;
use spokegate_pki::issue::{IssuedCertificate, LeafSpec, PrivateKey};
use spokegate_storage::{fleet_ca, join_bundle::JoinBundle};
use spokegate_types::names::{ClusterName, Role};

use super::store::StoredSecrets;

/// The agent's settings, checked.
pub struct Configured {
    pub cluster: ClusterName,
    pub addresses: Vec<Address>,
    pub cas: Vec<IssuedCertificate>,
    join_secret: String,
    identity_secret: String,
}

impl Configured {
    pub fn new(settings: &AgentSettings) -> anyhow::Result<Self> {
        let addresses = settings.hub.addresses.iter();
        let ca = settings.hub.ca.as_deref().filter(|pem| !pem.trim().is_empty());
        Ok(Self {
            cluster: settings.cluster_name.parse().context("cannot use clusterName")?,
            addresses: (addresses.map(|text| text.parse().with_context(|| format!("cannot use hub address {text:?}"))))
                .collect::<anyhow::Result<_>>()?,
            cas: ca
                .map(IssuedCertificate::chain_from_pem)
                .transpose()
                .context("cannot use hub.ca")?
                .unwrap_or_default(),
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

/// A certificate to show, and the hub to show it to.
#[derive(Clone, Debug, PartialEq)]
pub struct Papers {
    pub certificate: IssuedCertificate,
    pub key: PrivateKey,
    pub trust: Vec<IssuedCertificate>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Application {
    pub papers: Papers,
    pub addresses: Vec<Address>,
    /// By a join bundle; else by a public key that the Spoke names.
    pub by_bundle: bool,
}

#[derive(Debug, PartialEq)]
pub struct AgentState {
    pub key: PrivateKey,
    /// What the hub gave last, even if it has expired.
    pub identity: Option<StoredIdentity>,
    /// The certificate with which it works, or why it has none.
    pub member: Result<Papers, String>,
    /// How it can join, or join again; or why it cannot. A spent bundle is no cause for a message.
    pub application: Result<Application, Option<String>>,
}

impl AgentState {
    /// `earlier` lends its self-signed certificate, since a new one would differ and move the tunnels.
    pub fn decide(
        configured: &Configured,
        stored: &StoredSecrets,
        key_pem: &str,
        earlier: Option<&Self>,
        now: SystemTime,
    ) -> Result<Self, String> {
        let secret = &configured.identity_secret;
        let key = PrivateKey::from_pem(key_pem).map_err(|why| {
            format!("cannot use tls.key of the Secret {secret}: {why}; restore it, or delete it and join again")
        })?;
        let identity = match stored.identity.as_ref().map(|text| format::read::<StoredIdentity>(text.as_bytes())) {
            None => Err("this cluster has not joined yet".to_owned()),
            Some(Err(why)) => Err(format!("cannot use identity.json of the Secret {secret}: {why}")),
            Some(Ok(identity)) => match identity.enrolment() {
                Some((cluster, _)) if *cluster != configured.cluster => {
                    Err(format!("this agent joined as {cluster}, but clusterName is {}", configured.cluster))
                }
                _ if identity.certificate.public_key != key.public() => {
                    Err(format!("the key in the Secret {secret} is not the one that joined"))
                }
                _ => Ok(identity),
            },
        };
        let member = identity.as_ref().map_err(String::clone).and_then(|identity| {
            let certificate = identity.certificate.clone();
            if now > certificate.not_after {
                return Err(format!("the agent's certificate expired at {}", rfc3339(certificate.not_after)));
            }
            Ok(Papers { certificate, key: key.clone(), trust: identity.config.trust.clone() })
        });
        let identity = identity.ok();
        let application = by_bundle(configured, stored, identity.as_ref(), now)
            .or_else(|why| by_key(configured, &key, identity.as_ref(), earlier).ok_or(why));
        Ok(Self { key, identity, member, application })
    }

    /// When the clock alone changes the standing.
    pub fn ends(&self) -> Option<SystemTime> {
        let papers = self.member.iter().chain(self.application.iter().map(|application| &application.papers));
        papers.map(|papers| papers.certificate.not_after).min()
    }

    /// Why the agent is not ready, given how its tunnels and its application fare.
    pub fn readiness(
        &self,
        configured: &Configured,
        tunnels: &Result<(), String>,
        applying: Option<&Result<(), String>>,
    ) -> Result<(), String> {
        let tunnelled = self.identity.as_ref().is_some_and(|identity| identity.config.tunnelled);
        let trouble = match (&self.member, tunnels) {
            (Err(why), _) => why,
            (Ok(_), Err(why)) if tunnelled => why,
            (Ok(_), _) => return Ok(()),
        };
        let cluster = &configured.cluster;
        let get_one = format!("run `spokegate join {cluster}` on the hub, and give its values to this agent's chart");
        Err(match (&self.application, applying) {
            (Ok(Application { by_bundle: true, .. }), Some(Err(why))) => format!("{trouble}; joining: {why}"),
            (Ok(_), Some(Err(why))) => {
                format!("{trouble}; joining by the public key {}: {why}", self.key.public().id())
            }
            (Ok(_), _) if self.member.is_err() => format!("{trouble}; waiting for the hub to sign its key"),
            (Err(Some(why)), _) => format!("{trouble}; {why}; {get_one}"),
            (Err(None), _) if self.member.is_err() => format!("{trouble}; {get_one}"),
            _ => trouble.clone(),
        })
    }
}

fn by_bundle(
    configured: &Configured,
    stored: &StoredSecrets,
    identity: Option<&StoredIdentity>,
    now: SystemTime,
) -> Result<Application, Option<String>> {
    let secret = &configured.join_secret;
    let Some(text) = stored.bundle.as_deref().filter(|text| !text.trim().is_empty()) else {
        return Err(identity.is_none().then(|| format!("there is no join bundle in the Secret {secret}")));
    };
    let bundle =
        JoinBundle::decode(text).map_err(|why| format!("the join bundle in the Secret {secret} is wrong: {why}"))?;
    let (cluster, id) = bundle.enrolment().ok_or(None)?;
    if *cluster != configured.cluster {
        return Err(Some(format!("the join bundle is wrong: it is for {cluster}, not {}", configured.cluster)));
    }
    let has_spent = |identity: &StoredIdentity| {
        identity.enrolment() == Some((cluster, id)) || bundle.certificate.issued_at() < identity.join_issued_at
    };
    if identity.is_some_and(has_spent) {
        return Err(None);
    }
    if now > bundle.certificate.not_after {
        return Err(Some(format!("the join bundle expired at {}", rfc3339(bundle.certificate.not_after))));
    }
    Ok(Application {
        addresses: configured.addresses_with(&bundle.addresses),
        papers: Papers { certificate: bundle.certificate, key: bundle.key, trust: bundle.trust },
        by_bundle: true,
    })
}

fn by_key(
    configured: &Configured,
    key: &PrivateKey,
    identity: Option<&StoredIdentity>,
    earlier: Option<&AgentState>,
) -> Option<Application> {
    if configured.cas.is_empty() && !identity.is_some_and(|identity| identity.config.joins_by_key) {
        return None;
    }
    let is_spent =
        |ca: &IssuedCertificate| identity.is_some_and(|identity| identity.superseded_cas.contains(&fleet_ca::id(ca)));
    let learned = identity.iter().flat_map(|identity| &identity.config.trust);
    let trust = configured.cas.iter().filter(|ca| !is_spent(ca)).chain(learned).cloned().collect();
    let earlier = earlier.and_then(|earlier| earlier.application.as_ref().ok());
    let certificate = match earlier.filter(|earlier| earlier.papers.key == *key) {
        Some(earlier) => earlier.papers.certificate.clone(),
        None => {
            let role = Role::Join(configured.cluster.clone(), key.public().id().parse().ok()?);
            key.self_signed(&LeafSpec::fleet(role, Duration::ZERO)).ok()?
        }
    };
    Some(Application {
        papers: Papers { certificate, key: key.clone(), trust },
        addresses: configured.addresses_with(identity.into_iter().flat_map(StoredIdentity::addresses)),
        by_bundle: false,
    })
}
