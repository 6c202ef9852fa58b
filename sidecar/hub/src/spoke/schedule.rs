//! Schedules the control sessions with one agent: on a change, as a retry, and as a periodic resync.

use std::time::{Duration, SystemTime};

use spokegate_api::spoke::{READY, SpokeStatus};
use spokegate_storage::fleet_ca::{self, FleetCa};
use spokegate_supervisor::{Backoff, RateLimiter};
use spokegate_tunnel::{Connectivity, Route};

use super::status::{ObservedAgent, ObservedRoles};

const SECOND: Duration = Duration::from_secs(1);
/// An agent resolves its Services after it has responded, so resyncs follow at growing intervals, up to this. With
/// jitter, 5,000 idle clusters then cost about six sessions a second.
const MAX_RESYNC_INTERVAL: Duration = Duration::from_secs(600);
/// Without a tunnel, only a control session shows whether the agent is reachable.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// A join or a rolling restart changes an agent's tunnels about this many times. An agent in a reconnect loop gets only
/// one session, and so one write, per interval.
const TUNNEL_CHANGE_BURST: u32 = 16;
const TUNNEL_CHANGE_INTERVAL: Duration = Duration::from_secs(5);
/// With less validity left than this, a session is never deferred, however often the leader changes.
const MIN_REMAINING_VALIDITY: Duration = Duration::from_hours(24);

/// The digests of config and roles, the signing CA's id and the route. A change of any of them triggers a session.
type DesiredState = (String, String, Route);

pub struct Schedule {
    desired: Option<DesiredState>,
    connectivity: Option<Connectivity>,
    /// A change of tunnels triggers a session too. It is rate limited, since the agent controls its frequency.
    tunnel_changes: RateLimiter,
    pub next_session: Option<SystemTime>,
    /// A new leader finds most agents up to date, and defers their first session until this time.
    deferred_until: SystemTime,
    /// The interval before the last resync, without its jitter.
    resync_interval: Duration,
    retries: Backoff,
}

impl Schedule {
    /// `fleet_size` is the number of Spokes.
    pub fn new(fleet_size: usize) -> Self {
        Self {
            desired: None,
            connectivity: None,
            tunnel_changes: RateLimiter::new(TUNNEL_CHANGE_BURST, TUNNEL_CHANGE_INTERVAL),
            next_session: None,
            deferred_until: SystemTime::now() + spread_delay(fleet_size, rand::random()),
            resync_interval: Duration::ZERO,
            retries: Backoff::new(SECOND / 4, PROBE_INTERVAL / 2),
        }
    }

    /// Brings the next session forward if something has changed.
    pub fn observe(&mut self, desired: DesiredState, connectivity: Option<Connectivity>, may_defer: bool) {
        let is_new = self.desired.as_ref() != Some(&desired);
        if !may_defer || (is_new && self.desired.is_some()) || connectivity.is_some_and(|tunnels| tunnels.join) {
            self.deferred_until = SystemTime::UNIX_EPOCH;
        }
        let due = if is_new {
            Some(self.deferred_until)
        } else {
            (self.connectivity != connectivity)
                .then(|| self.tunnel_changes.reserve(SystemTime::now()).max(self.deferred_until))
        };
        (self.desired, self.connectivity) = (Some(desired), connectivity);
        if let Some(due) = due {
            self.next_session = Some(self.next_session.map_or(due, |planned| planned.min(due)));
            self.resync_interval = Duration::ZERO;
            self.retries.reset();
        }
    }

    /// Whether a session is due. If so, no other is until its result is recorded or something changes.
    pub fn take_due(&mut self) -> bool {
        self.next_session.take_if(|at| *at <= SystemTime::now()).is_some()
    }

    /// With `tunnel_shows_health`, the state of its tunnel says whether the agent is reachable, so no probe is due.
    pub fn on_success(&mut self, observed: &ObservedAgent, tunnel_shows_health: bool, fleet_size: usize) {
        let now = SystemTime::now();
        let next = if observed.unready.is_some() || observed.roles == ObservedRoles::Pending {
            self.retries.next_deadline()
        } else {
            self.retries.reset();
            if tunnel_shows_health {
                self.resync_interval = next_resync_interval(self.resync_interval, fleet_size);
                now + self.resync_interval.mul_f64(1.0 + rand::random::<f64>())
            } else {
                now + PROBE_INTERVAL
            }
        };
        self.next_session = Some(next.min(observed.renew_at.max(now + SECOND / 2)));
    }

    pub fn on_failure(&mut self) {
        self.next_session = Some(self.retries.next_deadline());
    }
}

fn next_resync_interval(last: Duration, fleet_size: usize) -> Duration {
    (last * 8).clamp(2 * SECOND, MAX_RESYNC_INTERVAL).max(spread_delay(fleet_size, 0.0))
}

/// The delay of a non-urgent session, for a `jitter` from 0 to 1. A whole fleet's sessions at once would delay user
/// requests, so they are spread at 100 a second, after an initial delay in which tunnels can reconnect.
fn spread_delay(fleet_size: usize, jitter: f64) -> Duration {
    Duration::from_millis(10).mul_f64(fleet_size as f64 * (1.0 + jitter))
}

/// Whether the status that a previous leader wrote shows an agent that needs no session soon.
pub fn is_up_to_date(status: &SpokeStatus, ca: &FleetCa, now: SystemTime) -> bool {
    let expiry = status.certificate_expiry.as_ref().map(|expiry| SystemTime::from(expiry.0));
    status.is_condition_true(READY)
        && status.certificate_issuer == Some(ca.signer_id())
        && status.trusted_cas.iter().cloned().eq(ca.trust().iter().map(fleet_ca::id))
        && expiry.is_some_and(|expiry| expiry > now + MIN_REMAINING_VALIDITY)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use spokegate_storage::fixtures::new_ca;

    #[test]
    fn sessions_are_spread_in_proportion_to_fleet_size() {
        assert_eq!([0.0, 1.0].map(|jitter| spread_delay(5_000, jitter).as_secs()), [50, 100]);
        assert!(spread_delay(50, 1.0) <= Duration::from_secs(1));
    }

    #[test]
    fn resync_intervals_grow_from_the_first_one_that_the_fleet_size_allows() {
        let intervals = |fleet_size| {
            let next = |last: &Duration| Some(next_resync_interval(*last, fleet_size));
            std::iter::successors(next(&Duration::ZERO), next).take(4).map(|it| it.as_secs()).collect::<Vec<_>>()
        };
        assert_eq!([10, 6_000, 100_000].map(intervals), [[2, 16, 128, 600], [60, 480, 600, 600], [1000; 4]]);
    }

    #[test]
    fn a_new_leader_of_a_large_fleet_defers_all_but_urgent_sessions() {
        let desired = |config: &str| (config.to_owned(), String::new(), Route::default());
        let tunnel = |join| Some(Connectivity { join, ..Connectivity::default() });
        let due_after = |steps: &[(&str, Option<Connectivity>, bool)]| {
            let mut schedule = Schedule::new(50_000);
            let mut step = |&(config, connectivity, may_defer)| {
                schedule.observe(desired(config), connectivity, may_defer);
                schedule.take_due()
            };
            steps.iter().map(&mut step).collect::<Vec<_>>()
        };
        let first = ("old", None, true);
        assert_eq!(due_after(&[first, ("old", tunnel(false), true)]), [false, false]);
        assert_eq!(due_after(&[first, ("old", tunnel(true), true)]), [false, true]);
        assert_eq!(due_after(&[first, ("old", tunnel(false), false)]), [false, true]);
        // The agent is offline when the config changes, and receives it when it reconnects.
        assert_eq!(due_after(&[first, ("new", None, true), ("new", tunnel(false), true)]), [false, true, true]);
    }

    #[test]
    fn an_agent_that_is_unready_or_on_a_stale_ca_or_near_expiry_is_not_up_to_date() {
        let (ca, other) = (new_ca(), new_ca().signer_id());
        let ready = |status| {
            json!([{
                "type": READY, "status": status, "reason": "", "message": "", "lastTransitionTime": "1970-01-01T00:00:00Z",
            }])
        };
        let up_to_date_with = |change: fn(&mut SpokeStatus, String), conditions: Value, expiry: &str| {
            let stored = json!({"conditions": conditions, "certificateExpiry": expiry});
            let mut status: SpokeStatus = serde_json::from_value(stored).unwrap();
            (status.certificate_issuer, status.trusted_cas) = (Some(ca.signer_id()), vec![ca.signer_id()]);
            change(&mut status, other.clone());
            is_up_to_date(&status, &ca, SystemTime::UNIX_EPOCH)
        };
        let (soon, late) = ("1970-01-01T12:00:00Z", "1970-03-01T00:00:00Z");
        assert!(up_to_date_with(|_, _| (), ready("True"), late));
        assert!(!up_to_date_with(|_, _| (), ready("False"), late));
        assert!(!up_to_date_with(|_, _| (), ready("True"), soon));
        assert!(!up_to_date_with(|status, other| status.certificate_issuer = Some(other), ready("True"), late));
        assert!(!up_to_date_with(|status, dropped| status.trusted_cas.push(dropped), ready("True"), late));
    }
}
