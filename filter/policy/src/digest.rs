//! SHA-256 digests for cache keys, over an encoding in which no two inputs collide.

use sha2::{Digest as _, Sha256};

#[derive(Default)]
pub(crate) struct DigestBuilder(Sha256);

impl DigestBuilder {
    /// Each list is prefixed with its count, and each part with its length.
    pub fn add(&mut self, parts: &[&str]) {
        self.0.update([parts.len() as u8]);
        for part in parts {
            self.0.update((part.len() as u32).to_le_bytes());
            self.0.update(part);
        }
    }

    /// Only among the last parts, since it has no length prefix.
    pub fn add_digest(&mut self, digest: &Digest) {
        self.0.update(digest);
    }

    pub fn finish(self) -> Digest {
        self.0.finalize().into()
    }
}

pub(crate) fn to_hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

/// Identifies a lookup, a user or a credential without holding the token.
pub type Digest = [u8; 32];

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*};

    use crate::identity::{Subject, UserInfo};

    /// A one-letter alphabet, so that two identities often differ only in which field holds the text.
    fn identity() -> impl Strategy<Value = UserInfo> {
        let extra = collection::btree_map("a?", collection::vec("a?", 1..3), 0..2);
        let parts = ("a?", "a?", collection::vec("a?", 0..3), extra);
        parts.prop_map(|(username, uid, groups, extra)| UserInfo { username, uid, groups, extra })
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn only_equal_identities_have_equal_digests(identities in collection::vec(identity(), 20)) {
            let subjects: Vec<_> = identities.iter().cloned().map(Subject::new).collect();
            for (one, subject) in identities.iter().zip(&subjects) {
                for (other, others) in identities.iter().zip(&subjects) {
                    prop_assert_eq!(one == other, subject.digest() == others.digest());
                }
            }
        }
    }
}
