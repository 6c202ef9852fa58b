//! Which clusters are connected where, and how replicas tell each other.

use std::{collections::BTreeMap, time::SystemTime};

use serde::{Deserialize, Serialize};
use spokegate_api::agent_info::FIRST_RELEASE;
use spokegate_types::names::{ClusterName, EnrolmentId};

use crate::{
    hello::Hello,
    route::{AgentIdentity, DialTarget, Route, TunnelScope},
};

/// What a cluster's tunnels can carry, over all replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Connectivity {
    pub data: bool,
    pub control: bool,
    pub join: bool,
    /// One of them ends on this replica.
    pub local: bool,
    /// When the newest came up, in Unix milliseconds. It changes when an agent restarts.
    pub last_connected_at: u64,
    /// A checksum of those that are not leaving. It changes when an agent replica starts or stops serving.
    pub serving: u64,
    /// The lowest release number among those that carry user traffic.
    pub oldest_release: Option<u32>,
}

/// One tunnel, as other replicas know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Offer {
    pub enrolment: EnrolmentId,
    #[serde(rename = "grant")]
    pub scope: TunnelScope,
    pub leaving: bool,
    pub arrival: u64,
    #[serde(default = "first_release")]
    pub release: u32,
}

fn first_release() -> u32 {
    FIRST_RELEASE
}

pub(super) type Offers = BTreeMap<ClusterName, Vec<Offer>>;

/// One line of JSON from a replica to a peer that follows it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Notice {
    /// All of this replica's tunnels to one cluster, in place of those told before.
    Tunnels {
        cluster: ClusterName,
        tunnels: Vec<Offer>,
    },
    /// Every cluster has been told once.
    Complete {
        instance: u64,
    },
    Leaving,
    /// The agents have moved, so connections through this replica should too.
    Vacated,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

impl Offer {
    pub fn new(agent: &AgentIdentity, hello: &Hello) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            enrolment: agent.enrolment.clone(),
            scope: agent.scope,
            leaving: false,
            arrival: now.as_millis() as u64,
            release: hello.release,
        }
    }
}

impl Connectivity {
    /// A peer may be behind, so each offer is held against our own route.
    pub(super) fn of<'a>(route: &Route, own: &'a [Offer], others: impl Iterator<Item = &'a Offer>) -> Option<Self> {
        let offers = own.iter().map(|offer| (offer, true)).chain(others.map(|offer| (offer, false)));
        offers.filter(|(offer, _)| route.admits(&offer.enrolment, offer.scope)).fold(None, |sum, (offer, local)| {
            let sum: Self = sum.unwrap_or_default();
            Some(Self {
                data: sum.data || offer.scope.carries(&DialTarget::Data),
                control: sum.control || offer.scope.carries(&DialTarget::Control),
                join: sum.join || offer.scope.carries(&DialTarget::Join),
                local: sum.local || local,
                last_connected_at: sum.last_connected_at.max(offer.arrival),
                serving: sum.serving.wrapping_add(if offer.leaving { 0 } else { offer.arrival }),
                oldest_release: (sum.oldest_release.into_iter())
                    .chain(offer.scope.carries(&DialTarget::Data).then_some(offer.release))
                    .min(),
            })
        })
    }
}

/// What turns `told` into `now`.
pub(super) fn differences(told: &Offers, now: &Offers) -> Vec<Notice> {
    let gone = told.keys().filter(|cluster| !now.contains_key(*cluster)).map(|cluster| (cluster, Vec::new()));
    let new = now.iter().filter(|(cluster, tunnels)| told.get(*cluster) != Some(tunnels));
    gone.chain(new.map(|(cluster, tunnels)| (cluster, tunnels.clone())))
        .map(|(cluster, tunnels)| Notice::Tunnels { cluster: cluster.clone(), tunnels })
        .collect()
}

pub(super) fn apply(offers: &mut Offers, cluster: ClusterName, tunnels: Vec<Offer>) {
    if tunnels.is_empty() {
        offers.remove(&cluster);
    } else {
        offers.insert(cluster, tunnels);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*};

    use super::*;

    fn offers() -> impl Strategy<Value = Offers> {
        let offer = (0u8..2, any::<bool>()).prop_map(|(id, leaving)| Offer {
            enrolment: [id; 16].into(),
            scope: TunnelScope::Full,
            leaving,
            arrival: 1,
            release: 2,
        });
        collection::btree_map("[a-d]".prop_map(|name| name.parse().unwrap()), collection::vec(offer, 1..3), 0..4)
    }

    #[test]
    fn version_one_stays_readable_and_later_notices_are_skipped() {
        let read = |line: &str| serde_json::from_str::<Notice>(line).unwrap();
        let line = r#"{"kind":"tunnels","cluster":"edge","tunnels":[
            {"enrolment":"01010101010101010101010101010101","grant":"renewal","leaving":true,"arrival":7}]}"#;
        let offer =
            Offer { enrolment: [1; 16].into(), scope: TunnelScope::Renewal, leaving: true, arrival: 7, release: 1 };
        assert_eq!(read(line), Notice::Tunnels { cluster: "edge".parse().unwrap(), tunnels: vec![offer] });
        assert_eq!(read(r#"{"kind":"complete","instance":3,"more":1}"#), Notice::Complete { instance: 3 });
        assert_eq!(read(r#"{"kind":"leaving"}"#), Notice::Leaving);
        assert_eq!(read(r#"{"kind":"vacated"}"#), Notice::Vacated);
        assert_eq!(read(r#"{"kind":"load","streams":9}"#), Notice::Unknown);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_follower_ends_up_with_the_same_tunnels(mut told in offers(), now in offers()) {
            for notice in differences(&told, &now) {
                let notice = serde_json::from_str(&serde_json::to_string(&notice).unwrap()).unwrap();
                if let Notice::Tunnels { cluster, tunnels } = notice {
                    apply(&mut told, cluster, tunnels);
                }
            }
            prop_assert_eq!(differences(&told, &now), []);
            prop_assert_eq!(told, now);
        }
    }
}
