//! The UID that ties a Spoke to one cluster, and the check against it.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use spokegate_types::names::ClusterName;

/// On a Spoke, it replaces the pinned [`ClusterUid`]. The hub then removes it.
pub const ACCEPT_CLUSTER_ANNOTATION: &str = "spokegate.io/accept-cluster-uid";

/// The UID of a cluster's namespace `kube-system`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ClusterUid(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a UID is 1 to 64 letters, digits and hyphens")]
pub struct ClusterUidError;

impl TryFrom<String> for ClusterUid {
    type Error = ClusterUidError;
    /// Strict, since an agent chooses it and an operator pastes it into a shell.
    fn try_from(text: String) -> Result<Self, ClusterUidError> {
        let is_valid = (1..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        is_valid.then_some(Self(text)).ok_or(ClusterUidError)
    }
}

impl FromStr for ClusterUid {
    type Err = ClusterUidError;
    fn from_str(text: &str) -> Result<Self, ClusterUidError> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for ClusterUid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the agent runs in another cluster than the one that joined as {cluster}: the UID of kube-system differs. \
     If that one is gone and this one replaces it, run on the hub: \
     kubectl annotate --overwrite spoke {cluster} {ACCEPT_CLUSTER_ANNOTATION}={uid}"
)]
pub struct WrongCluster {
    pub cluster: ClusterName,
    /// The UID that the rejected agent reported.
    pub uid: ClusterUid,
}

impl WrongCluster {
    /// An agent of the first release reports no UID, and is accepted.
    pub fn check(
        cluster: &ClusterName,
        pinned: Option<&ClusterUid>,
        reported: Option<&ClusterUid>,
    ) -> Result<(), Self> {
        match pinned.zip(reported) {
            Some((pinned, reported)) if pinned != reported => {
                Err(Self { cluster: cluster.clone(), uid: reported.clone() })
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::fixtures::seeded(256))]

        #[test]
        fn uid_rejects_shell_metacharacters(start in "[a-zA-Z0-9-]{1,36}", other in "[^a-zA-Z0-9-]") {
            prop_assert!(start.parse::<ClusterUid>().is_ok());
            prop_assert_eq!((start + &other).parse::<ClusterUid>(), Err(ClusterUidError));
        }

        #[test]
        fn only_a_uid_that_differs_from_the_pinned_one_is_rejected(pinned in option::of("[ab]"), reported in option::of("[ab]")) {
            let uid = |text: &Option<String>| text.as_ref().map(|text| text.parse::<ClusterUid>().unwrap());
            let outcome = WrongCluster::check(&"edge".parse().unwrap(), uid(&pinned).as_ref(), uid(&reported).as_ref());
            prop_assert_eq!(outcome.is_ok(), pinned.is_none() || reported.is_none() || pinned == reported);
        }
    }
}
