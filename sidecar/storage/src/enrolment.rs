//! An enrolment: the stored record that a cluster has joined, and which Spoke it belongs to.

use std::time::SystemTime;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use spokegate_api::{
    AgentInfo, ClusterUid, MAX_KEYS,
    spoke::{self, ENROLMENT_ANNOTATION, JOINED_ANNOTATION, Spoke},
};
use spokegate_pki::issue::PublicKey;
use spokegate_types::names::EnrolmentId;

use crate::role_report::RoleReport;

/// Room for every current key, and as many former ones.
const MAX_KEY_CLAIMS: usize = 2 * MAX_KEYS;

/// A renewal changes nothing in it, so an old backup stays valid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enrolment {
    pub id: EnrolmentId,
    /// The only key that is signed or admitted under the id.
    pub key: PublicKey,
    /// The fleet CA's `origin` at the time of the join.
    pub origin: String,
    /// The value of the Spoke's rejoin annotation that triggered this join.
    #[serde(rename = "request", default, skip_serializing_if = "Option::is_none")]
    pub rejoin_request: Option<String>,
    /// Distinguishes a recreated Spoke from one that was restored: a restore gives
    /// this Secret a new UID too. Only then can the enrolment pass to a Spoke of another UID.
    pub spoke_uid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_uid: Option<String>,
    /// The Spoke's generation at the join. An earlier one comes from a stale watch, and does not void the enrolment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spoke_generation: Option<i64>,
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    pub enrolled_at: Option<SystemTime>,
    /// When the Spoke's `agentPublicKey` changed to another key. The Secret is kept, so that a restore can detect this.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    pub voided_at: Option<SystemTime>,
    /// Pinned when the agent first reports it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<ClusterUid>,
    /// As last reported.
    #[serde(default, skip_serializing_if = "AgentInfo::is_default")]
    pub agent: AgentInfo,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key_claims: Vec<KeyClaim>,
    /// As last reported, less the roles that are no longer wanted. Absent if it is unknown what the agent has bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roles: Option<RoleReport>,
}

/// When the cluster first reported a ServiceAccount key, by the hub's clock. It is kept when a later report
/// omits the key, so that no other cluster can take the key over meanwhile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyClaim {
    pub fingerprint: String,
    #[serde(with = "humantime_serde")]
    pub since: SystemTime,
}

impl Enrolment {
    /// `replaced` is the Spoke's earlier enrolment, whose claims carry over.
    pub fn new(id: EnrolmentId, key: PublicKey, origin: String, spoke: &Spoke, replaced: Option<&Self>) -> Self {
        Self {
            id,
            key,
            origin,
            rejoin_request: spoke.annotations().get(spoke::REJOIN_ANNOTATION).cloned(),
            spoke_uid: spoke.uid().unwrap_or_default(),
            secret_uid: None,
            spoke_generation: spoke.metadata.generation,
            enrolled_at: Some(SystemTime::now()),
            voided_at: None,
            cluster_uid: None,
            agent: AgentInfo::default(),
            roles: None,
            key_claims: replaced.map(|replaced| replaced.key_claims.clone()).unwrap_or_default(),
        }
    }

    /// `secret_uid` is that of the Secret which holds it now.
    pub fn is_restored(&self, secret_uid: Option<&str>) -> bool {
        self.secret_uid.is_some() && self.secret_uid.as_deref() != secret_uid
    }

    /// A restored enrolment needs a Spoke from the same backup. The first release marked a Spoke only as joined.
    pub fn belongs_to(&self, spoke: &Spoke, secret_uid: Option<&str>) -> bool {
        let (is_same_spoke, annotations) = (spoke.metadata.uid.as_ref() == Some(&self.spoke_uid), spoke.annotations());
        match annotations.get(ENROLMENT_ANNOTATION) {
            _ if !self.is_restored(secret_uid) => is_same_spoke,
            Some(id) => id == self.id.as_str(),
            None => is_same_spoke || annotations.contains_key(JOINED_ANNOTATION),
        }
    }

    /// Whether this version of the Spoke is from before the join.
    pub fn is_newer_than(&self, spoke: &Spoke) -> bool {
        spoke.metadata.uid.as_ref() == Some(&self.spoke_uid) && spoke.metadata.generation < self.spoke_generation
    }

    /// Stores the report of an agent that has passed the cluster UID check.
    pub fn update_agent_info(&mut self, mut agent: AgentInfo, now: SystemTime) {
        if let Some((reported, stored)) = agent.pass_through.as_mut().zip(self.agent.pass_through.as_ref())
            && reported.keys_unread
            && agent.cluster_uid == self.agent.cluster_uid
        {
            reported.keys.clone_from(&stored.keys);
        }
        self.cluster_uid = self.cluster_uid.take().or_else(|| agent.cluster_uid.clone());
        let keys = agent.pass_through.iter().flat_map(|reported| &reported.keys);
        let in_use: Vec<String> = keys.filter_map(|key| key.fingerprint()).collect();
        for fingerprint in &in_use {
            if self.key_claims.iter().all(|claim| claim.fingerprint != *fingerprint) {
                self.key_claims.push(KeyClaim { fingerprint: fingerprint.clone(), since: now });
            }
        }
        let excess = self.key_claims.len().saturating_sub(MAX_KEY_CLAIMS);
        self.key_claims.extract_if(.., |claim| !in_use.contains(&claim.fingerprint)).take(excess).for_each(drop);
        self.agent = agent;
    }
}
