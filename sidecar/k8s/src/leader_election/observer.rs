//! Decides from successive reads of the Lease whether this replica may write its name into it.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::ResourceExt;
use tokio::time::Instant;

/// The failover time if the leader is killed.
pub(super) const LEASE_SECONDS: i32 = 15;
/// Holds the `leaseTransitions` of a leader that has stopped and released the Lease. An empty holder alone does not
/// prove that: a person can clear it, and so does a 0.1.0 replica that takes the Lease for expired.
pub(super) const RELEASED_ANNOTATION: &str = "spokegate.io/released";

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    /// No other replica has led since this one's caches were filled.
    Hold,
    /// Another has, so the caches may be behind what it has acted on.
    TakeOver,
    Wait,
}

pub(super) struct Observer {
    identity: String,
    /// The UID and spec last read, and since when.
    last: Option<(Option<String>, LeaseSpec, Instant)>,
    /// False once another holder was seen: this replica's name may then come from a restored backup.
    may_resume: bool,
}

impl Observer {
    pub fn new(identity: &str) -> Self {
        Self { identity: identity.into(), last: None, may_resume: true }
    }

    pub fn has_seen_lease(&self) -> bool {
        self.last.is_some()
    }

    /// `now` is after the read.
    pub fn observe(&mut self, lease: &Lease, now: Instant) -> Decision {
        let (uid, spec) = (lease.uid(), lease.spec.clone().unwrap_or_default());
        let last = self.last.take();
        let is_first_read = last.is_none();
        let last = last.filter(|(last_uid, ..)| *last_uid == uid);
        let was_held = last.as_ref().is_some_and(|(_, spec, _)| spec.holder_identity.is_some());
        let since = last.filter(|(_, last_spec, _)| *last_spec == spec).map_or(now, |(.., since)| since);
        let transitions = spec.lease_transitions.unwrap_or_default().to_string();
        let is_released = (is_first_read || was_held)
            && spec.holder_identity.is_none()
            && lease.annotations().get(RELEASED_ANNOTATION) == Some(&transitions);

        // A pod's name is that of one process at a time, so a restarted one need not wait for its predecessor.
        let is_own = self.may_resume && spec.holder_identity.as_ref() == Some(&self.identity);
        let decision = if is_own || (is_released && is_first_read) {
            Decision::Hold
        } else if is_released || now >= since + Duration::from_secs(LEASE_SECONDS as u64) {
            Decision::TakeOver
        } else {
            Decision::Wait
        };
        self.may_resume = decision != Decision::Wait;
        self.last = Some((uid, spec, since));
        decision
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Decision::*, *};

    fn lease(uid: &str, holder: Option<&str>, renewal: u8, released: &str) -> Lease {
        let spec = json!({
            "holderIdentity": holder,
            "leaseTransitions": 4,
            "renewTime": format!("2001-01-01T00:00:{renewal:02}.000000Z"),
        });
        let metadata = json!({"uid": uid, "annotations": {RELEASED_ANNOTATION: released}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn decisions<const N: usize>(reads: [(u64, &Lease); N]) -> [Decision; N] {
        let (mut observer, start) = (Observer::new("me"), Instant::now());
        reads.map(|(second, lease)| observer.observe(lease, start + Duration::from_secs(second)))
    }

    #[test]
    fn a_lease_expires_by_the_local_clock_from_its_last_change() {
        let [first, renewed] = [0, 1].map(|renewal| lease("a", Some("other"), renewal, ""));
        assert_eq!(decisions([(0, &first), (14, &first), (15, &first)]), [Wait, Wait, TakeOver]);
        let reads = [(0, &first), (14, &renewed), (28, &renewed), (29, &renewed)];
        assert_eq!(decisions(reads), [Wait, Wait, Wait, TakeOver]);
        assert_eq!(decisions([(0, &first), (15, &lease("b", Some("other"), 0, ""))]), [Wait, Wait]);
    }

    #[test]
    fn a_restarted_holder_resumes_but_not_one_named_by_a_restored_lease() {
        let (own, other) = (lease("a", Some("me"), 0, ""), lease("a", Some("other"), 0, ""));
        assert_eq!(decisions([(0, &own), (60, &own)]), [Hold, Hold]);
        assert_eq!(decisions([(0, &other), (2, &own), (4, &own), (17, &own)]), [Wait, Wait, Wait, TakeOver]);
    }

    #[test]
    fn only_a_release_by_the_holder_spares_the_wait() {
        let (held, released) = (lease("a", Some("other"), 0, ""), lease("a", None, 0, "4"));
        assert_eq!(decisions([(0, &released)]), [Hold]);
        assert_eq!(decisions([(0, &held), (2, &released)]), [Wait, TakeOver]);
        for cleared in [lease("a", None, 0, "3"), lease("restored", None, 0, "4")] {
            assert_eq!(decisions([(0, &held), (2, &cleared), (4, &cleared)]), [Wait, Wait, Wait], "{cleared:?}");
        }
    }
}
