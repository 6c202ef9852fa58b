//! Which of a cluster's own tokens the hub forwards, and by which keys it verifies them.
//!
//! An agent could report another cluster's public keys in order to receive that cluster's tokens. A key is therefore
//! valid only for the Spoke that reported it first, and for those that a hub admin annotates. The cluster UID proves
//! nothing here, since the agent reports that too.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use kube::ResourceExt;
use sha2::{Digest, Sha256};
use spokegate_api::{
    Jwks,
    spoke::{self, SHARE_KEYS_ANNOTATION, Spoke},
};
use spokegate_storage::enrolment::Enrolment;
use spokegate_types::{
    config::{PassThrough, PassThroughRoute},
    names::ClusterName,
};

/// The claims to each key, by fingerprint. The earliest is its owner's.
#[derive(Default)]
pub struct KeyOwners(BTreeMap<String, BTreeSet<(SystemTime, ClusterName)>>);

impl KeyOwners {
    /// Replaces one Spoke's claims. Returns every Spoke that claims a key whose owner has changed.
    pub fn replace(
        &mut self,
        name: &ClusterName,
        old: Option<&Enrolment>,
        new: Option<&Enrolment>,
    ) -> Vec<ClusterName> {
        let [old, new] = [old, new].map(|enrolment| enrolment.map_or(&[][..], |it| &it.key_claims));
        let owners: Vec<_> =
            (old.iter().chain(new)).map(|it| (&it.fingerprint, self.owner(&it.fingerprint).cloned())).collect();
        for claim in old {
            let Some(claims) = self.0.get_mut(&claim.fingerprint) else { continue };
            if claims.remove(&(claim.since, name.clone())) && claims.is_empty() {
                self.0.remove(&claim.fingerprint);
            }
        }
        for claim in new {
            self.0.entry(claim.fingerprint.clone()).or_default().insert((claim.since, name.clone()));
        }
        let moved = owners.into_iter().filter(|(key, owner)| self.owner(key) != owner.as_ref());
        moved.flat_map(|(key, _)| self.0.get(key)).flatten().map(|(_, claimant)| claimant.clone()).collect()
    }

    fn owner(&self, fingerprint: &str) -> Option<&ClusterName> {
        Some(&self.0.get(fingerprint)?.first()?.1)
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PassThroughProblem {
    #[error(
        "a ServiceAccount key is left out, as the Spoke {owner} reported it first; give each cluster its own key, \
         or delete that Spoke if its cluster is gone. If both are one cluster, run: \
         kubectl annotate spoke {spoke} {SHARE_KEYS_ANNOTATION}={owner}"
    )]
    KeyConflict { spoke: String, owner: ClusterName },
    #[error("{0}")]
    Incomplete(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct EffectivePassThrough {
    pub route: PassThroughRoute,
    pub jwks: String,
    pub problem: Option<PassThroughProblem>,
}

impl EffectivePassThrough {
    /// `None` unless both the Spoke and the agent allow some token.
    pub fn derive(spoke: &Spoke, enrolment: &Enrolment, owners: &KeyOwners) -> Option<Self> {
        let reported = enrolment.agent.pass_through.as_ref()?;
        // A list that was omitted for its size is empty too, and its problem must be reported.
        if !reported.all && reported.service_accounts.is_empty() && (reported.keys_unread || reported.problem.is_none())
        {
            return None;
        }
        let allowed = match (spoke.spec.pass_through, reported.all) {
            (spoke::PassThrough::None, _) => return None,
            (spoke::PassThrough::All, true) => PassThrough { service_accounts: Vec::new(), all: true },
            (spoke::PassThrough::ServiceAccounts, true) => {
                PassThrough { service_accounts: vec!["*/*".into()], all: false }
            }
            (_, false) => PassThrough { service_accounts: reported.service_accounts.clone(), all: false },
        };
        let (name, shared) = (spoke.name_any(), spoke.annotations().get(SHARE_KEYS_ANNOTATION));
        let may_use_keys_of = |owner: &str| {
            owner == name || shared.is_some_and(|names| names.split(',').any(|other| other.trim() == owner))
        };
        let (mut keys, mut conflict) = (Vec::new(), None);
        for key in &reported.keys {
            match key.fingerprint().and_then(|fingerprint| owners.owner(&fingerprint)) {
                Some(owner) if may_use_keys_of(owner.as_str()) => keys.push(key.clone()),
                Some(owner) => {
                    conflict = Some(PassThroughProblem::KeyConflict { spoke: name.clone(), owner: owner.clone() })
                }
                None => {}
            }
        }
        let missing = || keys.is_empty().then(|| "the cluster publishes no RSA or EC ServiceAccount key".to_owned());
        let problem =
            conflict.or_else(|| reported.problem.clone().or_else(missing).map(PassThroughProblem::Incomplete));
        let jwks = serde_json::to_string(&Jwks { keys }).ok()?;
        let keys_digest = hex::encode(&Sha256::digest(&jwks)[..16]);
        Some(Self { route: PassThroughRoute { allowed, keys_digest }, jwks, problem })
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashMap, time::Duration};

    use proptest::{collection::vec, prelude::*};
    use spokegate_pki::issue::PrivateKey;

    use super::*;
    use spokegate_api::{
        fixtures::{cluster, reporting, seeded, signing_key},
        spoke::{PassThrough as Spec, SpokeSpec},
    };

    fn spoke(name: &str, pass_through: Spec) -> Spoke {
        Spoke::new(name, SpokeSpec { pass_through, ..Default::default() })
    }

    fn key_owners<'a>(enrolments: impl IntoIterator<Item = (&'a ClusterName, &'a Enrolment)>) -> KeyOwners {
        let mut owners = KeyOwners::default();
        enrolments.into_iter().for_each(|(name, enrolment)| _ = owners.replace(name, None, Some(enrolment)));
        owners
    }

    fn enrolment() -> Enrolment {
        let spoke = Spoke::new("edge", Default::default());
        Enrolment::new([1; 16].into(), PrivateKey::generate().unwrap().public(), String::new(), &spoke, None)
    }

    #[test]
    fn the_spoke_only_narrows_what_the_agent_allows_and_all_needs_both() {
        let allowed = |spec, all: Option<bool>| {
            let (mut enrolment, mut info) = (enrolment(), reporting("a", &[1]));
            info.pass_through.take_if(|_| all.is_none());
            info.pass_through.iter_mut().for_each(|reported| reported.all = all == Some(true));
            enrolment.update_agent_info(info, SystemTime::now());
            let owners = key_owners([(&cluster(), &enrolment)]);
            let allowed =
                EffectivePassThrough::derive(&spoke("edge", spec), &enrolment, &owners).map(|it| it.route.allowed);
            allowed.map_or("nothing".into(), |it| if it.all { "all".into() } else { it.service_accounts.concat() })
        };
        let row = |spec| [None, Some(false), Some(true)].map(|all| allowed(spec, all));
        assert_eq!(row(Spec::None), ["nothing"; 3]);
        assert_eq!(row(Spec::ServiceAccounts), ["nothing", "default/*", "*/*"]);
        assert_eq!(row(Spec::All), ["nothing", "default/*", "all"]);
    }

    #[test]
    fn key_claims_are_bounded_and_active_ones_are_retained() {
        let mut enrolment = enrolment();
        for number in 2..=200 {
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(number.into());
            enrolment.update_agent_info(reporting("a", &[1, number]), now);
        }
        let oldest = &enrolment.key_claims[0];
        assert_eq!(enrolment.key_claims.len(), 64);
        assert_eq!(Some(&oldest.fingerprint), signing_key(1).fingerprint().as_ref());
        assert_eq!(oldest.since, SystemTime::UNIX_EPOCH + Duration::from_secs(2));
    }

    #[test]
    fn a_report_of_unread_keys_keeps_the_stored_ones_of_the_same_cluster() {
        let digest_after = |uid, keys_unread| {
            let (mut enrolment, mut info) = (enrolment(), reporting(uid, &[]));
            enrolment.update_agent_info(reporting("a", &[1]), SystemTime::now());
            let digest = |enrolment: &Enrolment| {
                let owners = key_owners([(&cluster(), enrolment)]);
                EffectivePassThrough::derive(&spoke("edge", Spec::All), enrolment, &owners).unwrap().route.keys_digest
            };
            let before = digest(&enrolment);
            info.pass_through.as_mut().unwrap().keys_unread = keys_unread;
            enrolment.update_agent_info(info.clone(), SystemTime::now());
            enrolment.update_agent_info(info, SystemTime::now());
            if digest(&enrolment) == before { "kept" } else { "replaced" }
        };
        assert_eq!(digest_after("a", true), "kept");
        assert_eq!([digest_after("a", false), digest_after("b", true)], ["replaced"; 2]);
    }

    proptest! {
        #![proptest_config(seeded(200))]

        /// Every agent reports the same UID. That of `s3` allows no token, and `s1` shares the keys of `s0`.
        #[test]
        fn a_key_is_valid_only_for_its_first_reporter_and_spokes_that_share_it(
            reports in vec((0..4usize, vec(1..4u8, 0..3)), 1..10),
        ) {
            let mut first = HashMap::new();
            let mut fleet: Vec<(ClusterName, _)> = (0..4).map(|n| (format!("s{n}").parse().unwrap(), enrolment())).collect();
            for (second, (index, keys)) in (0..).zip(&reports) {
                let mut info = reporting("a", keys);
                info.pass_through.as_mut().unwrap().service_accounts.retain(|_| *index != 3);
                fleet[*index].1.update_agent_info(info, SystemTime::UNIX_EPOCH + Duration::from_secs(second));
                for key in keys {
                    first.entry(*key).or_insert(*index);
                }
            }
            let owners = key_owners(fleet.iter().map(|(name, enrolment)| (name, enrolment)));
            for (index, keys) in reports.into_iter().collect::<HashMap<_, _>>() {
                let mut spoke = spoke(fleet[index].0.as_str(), Spec::All);
                spoke.annotations_mut().insert(SHARE_KEYS_ANNOTATION.into(), if index == 1 { "s22, s0" } else { "s" }.into());
                let effective = EffectivePassThrough::derive(&spoke, &fleet[index].1, &owners);
                prop_assert_eq!(effective.is_none(), index == 3);
                let Some(effective) = effective else { continue };
                let is_valid = |key: &u8| first[key] == index || (index, first[key]) == (1, 0);
                let effective_keys = serde_json::from_str::<Jwks>(&effective.jwks).unwrap().keys;
                for key in 1..4 {
                    prop_assert_eq!(effective_keys.contains(&signing_key(key)), keys.contains(&key) && is_valid(&key));
                }
                let has_conflict = matches!(effective.problem, Some(PassThroughProblem::KeyConflict { .. }));
                prop_assert_eq!(has_conflict, !keys.iter().all(is_valid));
            }
        }
    }
}
