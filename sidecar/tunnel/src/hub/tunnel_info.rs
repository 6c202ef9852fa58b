//! Tunnel state across replicas, and the messages that replicate it.

use std::{collections::BTreeMap, time::SystemTime};

use serde::{Deserialize, Serialize};
use spokegate_api::FIRST_RELEASE;
use spokegate_supervisor::{Cursor, DeltaMap};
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
    /// A checksum of those that are not draining. It changes when an agent replica starts or stops serving.
    pub serving: u64,
    /// The lowest release number among those that carry user traffic.
    pub oldest_release: Option<u32>,
}

/// One tunnel, as other replicas know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TunnelInfo {
    pub enrolment: EnrolmentId,
    #[serde(rename = "grant")]
    pub scope: TunnelScope,
    #[serde(rename = "leaving")]
    pub draining: bool,
    #[serde(rename = "arrival")]
    pub connected_at: u64,
    #[serde(default = "first_release")]
    pub release: u32,
    #[serde(rename = "slow", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_slow: bool,
}

fn first_release() -> u32 {
    FIRST_RELEASE
}

pub(super) type TunnelsByCluster = BTreeMap<ClusterName, Vec<TunnelInfo>>;

/// One line of JSON from a replica to a peer that watches it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum PeerMessage {
    /// All of this replica's tunnels to one cluster, replacing those sent before.
    Tunnels { cluster: ClusterName, tunnels: Vec<TunnelInfo> },
    /// The initial list is complete.
    Complete { instance: u64 },
    #[serde(rename = "leaving")]
    Draining,
    /// The agents have moved, so connections through this replica should too.
    #[serde(rename = "vacated")]
    TunnelsMoved,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

impl TunnelInfo {
    pub fn new(agent: &AgentIdentity, hello: &Hello, is_slow: bool) -> Self {
        let connected_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let enrolment = agent.enrolment.clone();
        Self { enrolment, scope: agent.scope, draining: false, connected_at, release: hello.release, is_slow }
    }
}

impl Connectivity {
    /// A peer's list may be stale, so each tunnel is checked against the local route.
    pub(super) fn of<'a>(
        route: &Route,
        local: &'a [TunnelInfo],
        others: impl Iterator<Item = &'a TunnelInfo>,
    ) -> Option<Self> {
        let tunnels = local.iter().map(|info| (info, true)).chain(others.map(|info| (info, false)));
        tunnels.filter(|(info, _)| route.admits(&info.enrolment, info.scope)).fold(None, |sum, (info, is_local)| {
            let sum: Self = sum.unwrap_or_default();
            Some(Self {
                data: sum.data || info.scope.allows(&DialTarget::Data),
                control: sum.control || info.scope.allows(&DialTarget::Control),
                join: sum.join || info.scope.allows(&DialTarget::Join),
                local: sum.local || is_local,
                last_connected_at: sum.last_connected_at.max(info.connected_at),
                serving: sum.serving.wrapping_add(if info.draining { 0 } else { info.connected_at }),
                oldest_release: (sum.oldest_release.into_iter())
                    .chain(info.scope.allows(&DialTarget::Data).then_some(info.release))
                    .min(),
            })
        })
    }
}

/// The messages for a peer that has read up to `cursor`. `None` if it has missed a change.
pub(super) fn changes(
    tunnels: &DeltaMap<ClusterName, Vec<TunnelInfo>>,
    cursor: &mut Cursor,
) -> Option<Vec<PeerMessage>> {
    let changed = tunnels.can_resume(*cursor).then(|| tunnels.changed_keys(cursor, tunnels.keys()))?;
    let message =
        |cluster| PeerMessage::Tunnels { tunnels: tunnels.get(&cluster).cloned().unwrap_or_default(), cluster };
    Some(changed.into_iter().map(message).collect())
}

pub(super) fn apply(all: &mut TunnelsByCluster, cluster: ClusterName, tunnels: Vec<TunnelInfo>) {
    if tunnels.is_empty() {
        all.remove(&cluster);
    } else {
        all.insert(cluster, tunnels);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*};

    use super::*;

    fn info(id: u8, scope: TunnelScope, draining: bool, release: u32) -> TunnelInfo {
        TunnelInfo { enrolment: [id; 16].into(), scope, draining, connected_at: 7, release, is_slow: false }
    }

    fn tunnels() -> impl Strategy<Value = TunnelsByCluster> {
        let info = (0u8..2, any::<bool>()).prop_map(|(id, draining)| info(id, TunnelScope::Full, draining, 2));
        collection::btree_map("[a-d]".prop_map(|name| name.parse().unwrap()), collection::vec(info, 1..3), 0..4)
    }

    #[test]
    fn parses_version_1_messages_and_skips_unknown_kinds() {
        let read = |line: &str| serde_json::from_str::<PeerMessage>(line).unwrap();
        let line = r#"{"kind":"tunnels","cluster":"edge","tunnels":[
            {"enrolment":"01010101010101010101010101010101","grant":"renewal","leaving":true,"arrival":7}]}"#;
        let tunnels = vec![info(1, TunnelScope::Renewal, true, 1)];
        assert_eq!(read(line), PeerMessage::Tunnels { cluster: "edge".parse().unwrap(), tunnels });
        assert_eq!(read(r#"{"kind":"complete","instance":3,"more":1}"#), PeerMessage::Complete { instance: 3 });
        assert_eq!(read(r#"{"kind":"leaving"}"#), PeerMessage::Draining);
        assert_eq!(read(r#"{"kind":"vacated"}"#), PeerMessage::TunnelsMoved);
        assert_eq!(read(r#"{"kind":"load","streams":9}"#), PeerMessage::Unknown);
    }

    proptest! {
        #![proptest_config(crate::proptest_config())]

        #[test]
        fn applying_the_changes_reproduces_the_tunnel_list(lists in collection::vec(tunnels(), 1..5)) {
            let (mut local, mut cursor, mut copy) = (DeltaMap::default(), Cursor::default(), TunnelsByCluster::new());
            for list in lists {
                local.replace_all(list.clone());
                for message in changes(&local, &mut cursor).unwrap() {
                    let message = serde_json::from_str(&serde_json::to_string(&message).unwrap()).unwrap();
                    if let PeerMessage::Tunnels { cluster, tunnels } = message {
                        apply(&mut copy, cluster, tunnels);
                    }
                }
                prop_assert_eq!(changes(&local, &mut cursor), Some(Vec::new()));
                prop_assert_eq!(&copy, &list);
            }
        }
    }
}
