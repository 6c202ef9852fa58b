//! The state of one xDS file, with no I/O.
//!
//! After a rejection it first writes a fallback with no new trust anchor, so that removals take effect. Then it bisects
//! the new anchors, so that only those that Envoy cannot load are left out.

use super::{
    fallback::{fallback, trust_anchors},
    version::Version,
};

/// Envoy reads a renamed file and answers its admin socket in one event loop, so the second poll after a write is
/// conclusive. The others are a margin.
const POLLS_UNTIL_REJECTED: u32 = 5;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Verdict {
    #[default]
    Unknown,
    Accepted,
    Rejected,
}

pub struct XdsFile {
    pub name: String,
    /// `None` while the sidecar does not know it. Envoy then keeps what it has.
    pub desired: Option<Version>,
    /// What should be on disk: `desired`, or a fallback for it.
    target: Option<Version>,
    pub on_disk: Option<Version>,
    /// About `on_disk`.
    pub verdict: Verdict,
    polls: u32,
    accepted: Option<Version>,
    search: Option<Search>,
    /// From a rejection until Envoy accepts a desired version as it is.
    pub is_rejected: bool,
}

struct Search {
    /// The new anchors in `target`.
    candidates: Vec<String>,
    untried: Vec<Vec<String>>,
}

impl XdsFile {
    /// `on_disk` is left from before a restart of the sidecar.
    pub fn new(name: String, on_disk: Option<Version>) -> Self {
        let (desired, target, accepted, search) = Default::default();
        Self {
            name,
            desired,
            target,
            on_disk,
            verdict: Verdict::Unknown,
            polls: 0,
            accepted,
            search,
            is_rejected: false,
        }
    }

    pub fn set_desired(&mut self, desired: Option<Version>) {
        if desired != self.desired {
            (self.target, self.desired, self.search) = (desired.clone(), desired, None);
            self.advance();
        }
    }

    pub fn unwritten(&self) -> Option<&Version> {
        self.target.as_ref().filter(|_| self.target != self.on_disk)
    }

    pub fn set_written(&mut self, version: Version) {
        (self.on_disk, self.verdict, self.polls) = (Some(version), Verdict::Unknown, 0);
    }

    /// Takes the result of a poll that began after the last write.
    pub fn observe(&mut self, is_in_use: bool) {
        self.polls = self.polls.saturating_add(1);
        if is_in_use {
            (self.verdict, self.accepted) = (Verdict::Accepted, self.on_disk.clone());
        } else if self.polls >= POLLS_UNTIL_REJECTED {
            self.verdict = Verdict::Rejected;
        }
        self.advance();
    }

    pub fn awaits_verdict(&self) -> bool {
        self.on_disk.is_some() && self.verdict == Verdict::Unknown
    }

    /// Envoy has the desired version, or the best fallback for it.
    pub fn is_applied(&self) -> bool {
        self.unwritten().is_none() && self.verdict == Verdict::Accepted
    }

    /// Envoy has rejected the fallback too, so it may still trust what has been removed.
    pub fn has_no_fallback(&self) -> bool {
        self.desired.is_some() && self.unwritten().is_none() && self.verdict == Verdict::Rejected
    }

    /// The desired version with only the trust anchors that Envoy has accepted, and `candidates`.
    pub fn fallback(&self, candidates: &[String]) -> Option<Version> {
        let accepted = self.accepted.as_ref().map(Version::resources).unwrap_or_default();
        Some(Version::new(&self.name, &fallback(self.desired.as_ref()?.resources(), &accepted, candidates)))
    }

    /// A fallback may equal what is on disk, and then has its verdict already.
    fn advance(&mut self) {
        while self.target.is_some() && self.target == self.on_disk {
            let Some(candidates) = self.next_candidates() else { break };
            self.target = self.fallback(&candidates);
            self.search.iter_mut().for_each(|search| search.candidates.clone_from(&candidates));
        }
    }

    /// `None` if there is nothing more to try, for now.
    fn next_candidates(&mut self) -> Option<Vec<String>> {
        match (self.verdict, &mut self.search) {
            (Verdict::Unknown, _) => None,
            (Verdict::Accepted, None) => {
                self.is_rejected = false;
                None
            }
            (Verdict::Accepted, Some(search)) => search.untried.pop(),
            (Verdict::Rejected, None) => {
                let anchors = |version: &Option<Version>| {
                    version.as_ref().map(|version| trust_anchors(&version.resources())).unwrap_or_default()
                };
                let new: Vec<_> = (&anchors(&self.desired) - &anchors(&self.accepted)).into_iter().collect();
                let untried = if new.is_empty() { Vec::new() } else { vec![new] };
                (self.is_rejected, self.search) = (true, Some(Search { candidates: Vec::new(), untried }));
                Some(Vec::new())
            }
            (Verdict::Rejected, Some(Search { candidates, .. })) if candidates.is_empty() => None,
            (Verdict::Rejected, Some(Search { candidates, untried })) => {
                if candidates.len() > 1 {
                    untried.extend(candidates.chunks(candidates.len().div_ceil(2)).map(<[_]>::to_vec));
                }
                // The last write is one that Envoy accepts: a rejected secret would fail the updates of others.
                Some(untried.pop().unwrap_or_default())
            }
        }
    }
}
