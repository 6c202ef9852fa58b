//! Remembers the decision on each caller and cluster, so that its cost does not grow with a caller's policies.

use std::{cell::RefCell, collections::BTreeMap, ops::Range, rc::Rc};

use spokegate_types::names::ClusterName;

use crate::{digest::Digest, grants::Grants, status::Denial};

/// A full cache is emptied. A miss costs a few lookups in the index.
const MAX_BYTES: usize = 4 << 20;
/// An entry's share of the maps.
const ENTRY_BYTES: usize = 256;

/// A Lock's refusal, or else the grants, if there are any.
pub(super) type Verdict = Result<Option<Rc<Grants>>, Denial>;

/// It must be emptied at each change of a rule or a Spoke.
#[derive(Clone, Default)]
pub(crate) struct VerdictCache(RefCell<Entries>);

#[derive(Clone, Default)]
struct Entries {
    /// Each with the Unix seconds during which it is right.
    verdicts: BTreeMap<Digest, BTreeMap<ClusterName, (Verdict, Range<u64>)>>,
    bytes: usize,
}

impl VerdictCache {
    /// `decide` also gives the time at which its verdict may change by the clock.
    pub(super) fn get_or_decide(
        &self,
        caller: &Digest,
        cluster: &ClusterName,
        now: u64,
        decide: impl FnOnce() -> (Verdict, u64),
    ) -> Verdict {
        let mut entries = self.0.borrow_mut();
        let cached = entries.verdicts.get(caller).and_then(|clusters| clusters.get(cluster));
        if let Some((verdict, _)) = cached.filter(|(_, period)| period.contains(&now)) {
            return verdict.clone();
        }
        let (verdict, until) = decide();
        let bytes = ENTRY_BYTES + size_of_verdict(&verdict);
        if entries.bytes + bytes > MAX_BYTES {
            *entries = Entries::default();
        }
        entries.bytes += bytes;
        entries.verdicts.entry(*caller).or_default().insert(cluster.clone(), (verdict.clone(), now..until));
        verdict
    }
}

fn size_of_verdict(verdict: &Verdict) -> usize {
    match verdict {
        Ok(None) => 0,
        Ok(Some(grants)) => grants.header.len() + 2 * grants.audit_fields.len() + ENTRY_BYTES * grants.list.len(),
        Err(denial) => denial.message.len(),
    }
}
