//! What an agent says of itself on a new tunnel, between the TLS handshake and HTTP/2.
//!
//! A copy of an agent's namespace has its key and certificate, so these cannot tell the two apart.
//! The hello only ever narrows what a certificate allows.

use std::{fmt, io, str::FromStr};

use serde::{Deserialize, Serialize};
use spokegate_policy::names::ClusterName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// On a Spoke, it replaces the pinned [`ClusterUid`]. The hub then removes it.
pub const ACCEPT_CLUSTER_ANNOTATION: &str = "spokegate.io/accept-cluster-uid";
/// Of an agent that states no release number.
pub const FIRST_RELEASE: u32 = 1;
/// An unauthenticated client gets this far. A hello has under 100 bytes.
const MAX_BYTES: usize = 1024;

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
    /// The refused one.
    pub uid: ClusterUid,
}

impl WrongCluster {
    /// An agent of the first release states no UID, and is served.
    pub fn check(cluster: &ClusterName, pinned: Option<&ClusterUid>, stated: Option<&ClusterUid>) -> Result<(), Self> {
        match pinned.zip(stated) {
            Some((pinned, stated)) if pinned != stated => Err(Self { cluster: cluster.clone(), uid: stated.clone() }),
            _ => Ok(()),
        }
    }
}

/// The default stands for an agent of the first release, which sends none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Hello {
    pub release: u32,
    pub cluster_uid: Option<ClusterUid>,
}

impl Default for Hello {
    fn default() -> Self {
        Self { release: FIRST_RELEASE, cluster_uid: None }
    }
}

impl Hello {
    /// JSON, after its length in two bytes.
    pub(crate) async fn write(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        let length = u16::try_from(json.len()).map_err(io::Error::other)?;
        stream.write_all(&[&length.to_be_bytes()[..], &json].concat()).await?;
        stream.flush().await
    }

    pub(crate) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let length = usize::from(stream.read_u16().await?);
        if length > MAX_BYTES {
            return Err(io::Error::other("its hello is too long"));
        }
        let mut json = vec![0; length];
        stream.read_exact(&mut json).await?;
        Ok(serde_json::from_slice(&json)?)
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use proptest::{option, prelude::*, sample::Index};

    use super::*;

    #[test]
    fn the_first_hello_stays_readable_and_later_fields_are_skipped() {
        let json = br#"{"release":2,"clusterUid":"a-1","news":[]}"#;
        let bytes = [&[0, json.len() as u8], &json[..]].concat();
        let hello = block_on(Hello::read(&mut &bytes[..])).unwrap();
        assert_eq!(hello, Hello { release: 2, cluster_uid: Some("a-1".parse().unwrap()) });
        assert!(block_on(Hello::read(&mut &[0xff; 70_000][..])).unwrap_err().to_string().contains("too long"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_hello_is_read_to_its_end_and_a_damaged_one_never_panics(
            release: u32, uid in option::of("[a-f0-9-]{1,64}"), at: Index, byte: u8,
        ) {
            let (hello, mut bytes) = (Hello { release, cluster_uid: uid.map(|it| it.parse().unwrap()) }, Vec::new());
            block_on(hello.write(&mut bytes)).unwrap();
            bytes.extend(b"next");
            let mut rest = &bytes[..];
            prop_assert_eq!(block_on(Hello::read(&mut rest)).unwrap(), hello);
            prop_assert_eq!(rest, b"next");
            *at.get_mut(&mut bytes) = byte;
            let _ = block_on(Hello::read(&mut &bytes[..]));
        }

        #[test]
        fn a_uid_is_one_word_to_a_shell(start in "[a-zA-Z0-9-]{1,36}", other in "[^a-zA-Z0-9-]") {
            prop_assert!(start.parse::<ClusterUid>().is_ok());
            prop_assert_eq!((start + &other).parse::<ClusterUid>(), Err(ClusterUidError));
        }

        #[test]
        fn only_a_uid_that_differs_from_the_pin_is_refused(pinned in option::of("[ab]"), stated in option::of("[ab]")) {
            let uid = |text: &Option<String>| text.as_ref().map(|text| text.parse::<ClusterUid>().unwrap());
            let outcome = WrongCluster::check(&"edge".parse().unwrap(), uid(&pinned).as_ref(), uid(&stated).as_ref());
            prop_assert_eq!(outcome.is_ok(), pinned.is_none() || stated.is_none() || pinned == stated);
        }
    }
}
