//! The merged resourceVersion: a position in each cluster, in the order of their names.
//!
//! It holds a digest in place of the names. So it is short, and it expires when a cluster joins or leaves, which is
//! when an informer must list again.

use aws_lc_rs::digest::{Context, SHA256};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use spokegate_types::names::ClusterName;

/// With the version of the format.
const PREFIX: &str = "fleet1-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Position {
    /// The caller has none of this cluster's objects.
    Absent,
    /// The caller has the first `sent` objects of the list at `version`.
    Listing { version: String, sent: u64 },
    /// The caller has all up to this resourceVersion of the cluster.
    At(String),
}

#[derive(Message)]
struct Encoded {
    #[prost(bytes = "vec", tag = "1")]
    names_digest: Vec<u8>,
    /// For each cluster `ABSENT`, or a version, or `LISTING` and `sent` and a version.
    #[prost(uint64, repeated, tag = "2")]
    numbers: Vec<u64>,
    /// The version of each `TEXT`.
    #[prost(string, repeated, tag = "3")]
    texts: Vec<String>,
}

const ABSENT: u64 = 0;
const LISTING: u64 = 1;
const TEXT: u64 = 2;
/// Added to a version that is a number, as etcd's are.
const NUMBER: u64 = 3;

/// Identifies a set of clusters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Members {
    digest: [u8; 8],
    count: usize,
}

pub fn is_merged(text: &str) -> bool {
    text.starts_with(PREFIX)
}

impl Members {
    /// `names` are sorted.
    pub fn of<'a>(names: impl Iterator<Item = &'a ClusterName>) -> Self {
        let (mut context, mut count, mut digest) = (Context::new(&SHA256), 0, [0; 8]);
        for name in names {
            context.update(name.as_str().as_bytes());
            context.update(b",");
            count += 1;
        }
        digest.copy_from_slice(&context.finish().as_ref()[..8]);
        Self { digest, count }
    }

    pub fn encode<'a>(&self, positions: impl Iterator<Item = &'a Position>) -> String {
        let mut encoded = Encoded { names_digest: self.digest.into(), ..Encoded::default() };
        for position in positions {
            let version = match position {
                Position::Absent => {
                    encoded.numbers.push(ABSENT);
                    continue;
                }
                Position::Listing { version, sent } => {
                    encoded.numbers.extend([LISTING, *sent]);
                    version
                }
                Position::At(version) => version,
            };
            let number = version.parse::<u64>().ok().filter(|_| !version.starts_with(['0', '+']));
            let number = number.and_then(|number| number.checked_add(NUMBER));
            encoded.numbers.push(number.unwrap_or(TEXT));
            encoded.texts.extend(number.is_none().then(|| version.clone()));
        }
        let mut text = PREFIX.to_owned();
        BASE64_URL_SAFE_NO_PAD.encode_string(encoded.encode_to_vec(), &mut text);
        text
    }

    /// `None` if `text` is not a merged resourceVersion of these clusters.
    pub fn decode(&self, text: &str) -> Option<Vec<Position>> {
        let encoded = Encoded::decode(&*BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix(PREFIX)?).ok()?).ok()?;
        let (mut numbers, mut texts) = (encoded.numbers.into_iter(), encoded.texts.into_iter());
        let mut version = |number: u64| match number {
            TEXT => texts.next(),
            number => number.checked_sub(NUMBER).map(|number| number.to_string()),
        };
        let mut positions = Vec::new();
        while let Some(number) = numbers.next() {
            positions.push(match number {
                ABSENT => Position::Absent,
                LISTING => Position::Listing { sent: numbers.next()?, version: version(numbers.next()?)? },
                number => Position::At(version(number)?),
            });
        }
        (encoded.names_digest == self.digest && positions.len() == self.count).then_some(positions)
    }
}
