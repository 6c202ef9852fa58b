//! A digest of lists of texts, in which no two inputs read alike.

use sha2::{Digest as _, Sha256};

#[derive(Default)]
pub(crate) struct DigestBuilder(Sha256);

impl DigestBuilder {
    /// Each list has its count in front, and each part its length.
    pub fn add(&mut self, parts: &[&str]) {
        self.0.update([parts.len() as u8]);
        for part in parts {
            self.0.update((part.len() as u32).to_le_bytes());
            self.0.update(part);
        }
    }

    /// Only as the last part, since it has no length in front.
    pub fn add_digest(&mut self, digest: &Digest) {
        self.0.update(digest);
    }

    pub fn finish(self) -> Digest {
        self.0.finalize().into()
    }
}

/// Names a question without holding the token in it.
pub type Digest = [u8; 32];

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*};

    use crate::identity::{Subject, UserInfo};

    /// Of so few letters that two often hold the same text in other places.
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
