//! Which of a cluster's own tokens the hub forwards, and by which keys it verifies them.
//!
//! Public keys are public, so an agent could report another cluster's to be sent that cluster's
//! tokens. A key therefore counts only in the cluster that reported it first.

use std::{collections::HashMap, time::SystemTime};

use sha2::{Digest, Sha256};
use spokegate_policy::{
    config::{PassThrough, PassThroughRoute},
    names::ClusterName,
};
use spokegate_tunnel::ClusterUid;

use super::enrolment::Enrolment;
use crate::{signing_key::Jwks, spoke};

/// By fingerprint, the earliest claim.
pub struct KeyOwners(HashMap<String, Owner>);

struct Owner {
    since: SystemTime,
    name: ClusterName,
    cluster_uid: Option<ClusterUid>,
}

impl KeyOwners {
    pub fn new<'a>(enrolments: impl IntoIterator<Item = (&'a ClusterName, &'a Enrolment)>) -> Self {
        let mut owners = HashMap::<String, Owner>::new();
        for (name, enrolment) in enrolments {
            for claim in &enrolment.key_claims {
                if owners.get(&claim.fingerprint).is_none_or(|held| (claim.since, name) < (held.since, &held.name)) {
                    let owner =
                        Owner { since: claim.since, name: name.clone(), cluster_uid: enrolment.cluster_uid.clone() };
                    owners.insert(claim.fingerprint.clone(), owner);
                }
            }
        }
        Self(owners)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PassThroughProblem {
    #[error(
        "a ServiceAccount key is left out, as the Spoke {0} reported it first from another cluster; \
         give each cluster its own key, or delete that Spoke if its cluster is gone"
    )]
    KeyConflict(ClusterName),
    #[error("{0}")]
    Incomplete(String),
}

#[derive(Debug, PartialEq)]
pub struct EffectivePassThrough {
    pub route: PassThroughRoute,
    pub jwks: String,
    pub problem: Option<PassThroughProblem>,
}

impl EffectivePassThrough {
    /// `None` unless both the Spoke and the agent allow some token.
    pub fn derive(spec: spoke::PassThrough, enrolment: &Enrolment, owners: &KeyOwners) -> Option<Self> {
        let reported = enrolment.agent.pass_through.as_ref()?;
        let allowed = match (spec, reported.all) {
            (spoke::PassThrough::None, _) => return None,
            (spoke::PassThrough::All, true) => PassThrough { service_accounts: Vec::new(), all: true },
            (spoke::PassThrough::ServiceAccounts, true) => {
                PassThrough { service_accounts: vec!["*/*".into()], all: false }
            }
            (_, false) => PassThrough { service_accounts: reported.service_accounts.clone(), all: false },
        };
        let (mut keys, mut conflict) = (Vec::new(), None);
        for key in &reported.keys {
            match key.fingerprint().and_then(|fingerprint| owners.0.get(&fingerprint)) {
                Some(owner) if owner.cluster_uid == enrolment.cluster_uid => keys.push(key.clone()),
                Some(owner) => conflict = Some(PassThroughProblem::KeyConflict(owner.name.clone())),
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
    use std::time::Duration;

    use proptest::{collection::vec, prelude::*};
    use spokegate_pki::issue::Key;

    use super::*;
    use crate::{
        fixtures::{cluster, reporting, seeded, signing_key},
        spoke::{PassThrough as Spec, Spoke},
    };

    fn enrolment() -> Enrolment {
        let spoke = Spoke::new("edge", Default::default());
        Enrolment::new([1; 16].into(), Key::generate().unwrap().public(), String::new(), &spoke, None)
    }

    #[test]
    fn the_spoke_only_narrows_what_the_agent_allows_and_all_needs_both() {
        let allowed = |spec, all: Option<bool>| {
            let (mut enrolment, mut info) = (enrolment(), reporting("a", &[1]));
            info.pass_through.take_if(|_| all.is_none());
            info.pass_through.iter_mut().for_each(|reported| reported.all = all == Some(true));
            enrolment.record(info, SystemTime::now());
            let owners = KeyOwners::new([(&cluster(), &enrolment)]);
            let allowed = EffectivePassThrough::derive(spec, &enrolment, &owners).map(|it| it.route.allowed);
            allowed.map_or("nothing".into(), |it| if it.all { "all".into() } else { it.service_accounts.concat() })
        };
        let row = |spec| [None, Some(false), Some(true)].map(|all| allowed(spec, all));
        assert_eq!(row(Spec::None), ["nothing"; 3]);
        assert_eq!(row(Spec::ServiceAccounts), ["nothing", "default/*", "*/*"]);
        assert_eq!(row(Spec::All), ["nothing", "default/*", "all"]);
    }

    #[test]
    fn claims_are_bounded_and_those_in_use_stay() {
        let mut enrolment = enrolment();
        for number in 2..=200 {
            enrolment.record(reporting("a", &[1, number]), SystemTime::UNIX_EPOCH + Duration::from_secs(number.into()));
        }
        let oldest = &enrolment.key_claims[0];
        assert_eq!(
            (enrolment.key_claims.len(), Some(&oldest.fingerprint)),
            (64, signing_key(1).fingerprint().as_ref())
        );
        assert_eq!(oldest.since, SystemTime::UNIX_EPOCH + Duration::from_secs(2));
    }

    proptest! {
        #![proptest_config(seeded(200))]

        /// The first two Spokes are agents of one cluster.
        #[test]
        fn a_key_counts_exactly_in_the_cluster_that_reported_it_first(reports in vec((0..4usize, vec(1..4u8, 0..3)), 1..10)) {
            let (uids, mut first) = (["a", "a", "b", "c"], HashMap::new());
            let mut fleet: Vec<(ClusterName, _)> = (0..4).map(|n| (format!("s{n}").parse().unwrap(), enrolment())).collect();
            for (second, (spoke, keys)) in (0..).zip(&reports) {
                fleet[*spoke].1.record(reporting(uids[*spoke], keys), SystemTime::UNIX_EPOCH + Duration::from_secs(second));
                for key in keys {
                    first.entry(*key).or_insert(uids[*spoke]);
                }
            }
            let owners = KeyOwners::new(fleet.iter().map(|(name, enrolment)| (name, enrolment)));
            for (spoke, keys) in reports.into_iter().collect::<HashMap<_, _>>() {
                let effective = EffectivePassThrough::derive(Spec::All, &fleet[spoke].1, &owners).unwrap();
                let in_force = serde_json::from_str::<Jwks>(&effective.jwks).unwrap().keys;
                for key in 1..4 {
                    let is_own = keys.contains(&key) && first[&key] == uids[spoke];
                    prop_assert_eq!(in_force.contains(&signing_key(key)), is_own);
                }
                let has_conflict = matches!(effective.problem, Some(PassThroughProblem::KeyConflict(_)));
                prop_assert_eq!(has_conflict, keys.iter().any(|key| first[key] != uids[spoke]));
            }
        }
    }
}
