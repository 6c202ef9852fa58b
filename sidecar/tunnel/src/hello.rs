//! The agent's first message on a new tunnel, between the TLS handshake and HTTP/2.
//!
//! A copy of an agent's namespace has its key and certificate, so these cannot tell the two apart.
//! The hello only ever narrows what a certificate allows.

use std::io;

use serde::{Deserialize, Serialize};
use spokegate_api::{ClusterUid, FIRST_RELEASE};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Bounds input from unauthenticated clients. A hello has under 100 bytes.
const MAX_BYTES: usize = 1024;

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
    /// JSON with a two-byte length prefix.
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
    fn parses_the_first_format_ignores_unknown_fields_and_limits_length() {
        let json = br#"{"release":2,"clusterUid":"a-1","news":[]}"#;
        let bytes = [&[0, json.len() as u8], &json[..]].concat();
        let hello = block_on(Hello::read(&mut &bytes[..])).unwrap();
        assert_eq!(hello, Hello { release: 2, cluster_uid: Some("a-1".parse().unwrap()) });
        assert!(block_on(Hello::read(&mut &[0xff; 70_000][..])).unwrap_err().to_string().contains("too long"));
    }

    proptest! {
        #![proptest_config(crate::proptest_config())]

        #[test]
        fn round_trips_without_overreading_and_never_panics_on_corrupt_input(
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
    }
}
