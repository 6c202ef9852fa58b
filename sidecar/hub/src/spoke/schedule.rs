//! When the leader calls one agent.

use std::time::{Duration, SystemTime};

use spokegate_api::spoke::{READY, SpokeStatus};
use spokegate_storage::fleet_ca::{self, FleetCa};
use spokegate_supervisor::{backoff::Backoff, rate_limiter::RateLimiter};
use spokegate_tunnel::{Connectivity, Route};

use super::status::Sighting;

const SECOND: Duration = Duration::from_secs(1);
/// An agent resolves its Services after it has answered, so visits follow at growing intervals, up
/// to this. With their jitter, 5,000 quiet clusters then cost about six sessions a second.
const LONGEST_CALM: Duration = Duration::from_secs(600);
/// Without a tunnel, only a call shows whether the agent is there.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// A join or a rolling restart changes an agent's tunnels about this often. One that redials in a loop
/// gets a session, and so a write, in each interval only.
const ARRIVAL_BURST: u32 = 16;
const ARRIVAL_INTERVAL: Duration = Duration::from_secs(5);
/// A certificate with less left than this does not wait, however often the leader changes.
const SAFE_LIFE: Duration = Duration::from_hours(24);

/// A change of any of these calls for a session: the orders' digest, the signer and the route.
type Occasion = (String, String, Route);

pub struct Schedule {
    occasion: Option<Occasion>,
    connectivity: Option<Connectivity>,
    /// A change of tunnels calls for a session too, but the agent decides how often that happens.
    arrivals: RateLimiter,
    pub next_call: Option<SystemTime>,
    /// A new leader finds most agents in need of nothing. Their first visit waits until then.
    routine_from: SystemTime,
    calm: Backoff,
    retries: Backoff,
}

impl Schedule {
    /// `fleet` is the number of Spokes.
    pub fn new(fleet: usize) -> Self {
        Self {
            occasion: None,
            connectivity: None,
            arrivals: RateLimiter::new(ARRIVAL_BURST, ARRIVAL_INTERVAL),
            next_call: None,
            routine_from: SystemTime::now() + routine_wait(fleet, rand::random()),
            calm: Backoff::new(2 * SECOND, LONGEST_CALM).with_factor(8.0),
            retries: Backoff::new(SECOND / 4, PROBE_INTERVAL / 2),
        }
    }

    /// Brings the next call forward if something has changed.
    pub fn note(&mut self, occasion: Occasion, connectivity: Option<Connectivity>, may_wait: bool) {
        let is_new = self.occasion.as_ref() != Some(&occasion);
        if !may_wait
            || (is_new && self.occasion.is_some())
            || connectivity.is_some_and(|connectivity| connectivity.join)
        {
            self.routine_from = SystemTime::UNIX_EPOCH;
        }
        let due = if is_new {
            Some(self.routine_from)
        } else {
            (self.connectivity != connectivity).then(|| self.arrivals.reserve(SystemTime::now()).max(self.routine_from))
        };
        (self.occasion, self.connectivity) = (Some(occasion), connectivity);
        if let Some(due) = due {
            self.next_call = Some(self.next_call.map_or(due, |planned| planned.min(due)));
            self.calm.reset();
            self.retries.reset();
        }
    }

    /// Whether a call is due. If so, no other is until its outcome is told or something changes.
    pub fn take_call(&mut self) -> bool {
        self.next_call.take_if(|at| *at <= SystemTime::now()).is_some()
    }

    /// `is_watched` means that a tunnel shows whether the agent is there.
    pub fn answered(&mut self, sighting: &Sighting, is_watched: bool, fleet: usize) {
        let now = SystemTime::now();
        let next = if sighting.unready.is_some() {
            self.retries.next_deadline()
        } else {
            self.retries.reset();
            if is_watched {
                self.calm.next_deadline().max(now + routine_wait(fleet, rand::random()))
            } else {
                now + PROBE_INTERVAL
            }
        };
        self.next_call = Some(next.min(sighting.renew_at.max(now + SECOND / 2)));
    }

    pub fn failed(&mut self) {
        self.next_call = Some(self.retries.next_deadline());
    }
}

/// How long a visit that is not urgent waits, for a `chance` from 0 to 1. If a whole fleet had them at
/// once, they would hold up users' calls. So they come at 100 a second, after a rest in which its
/// tunnels can return.
fn routine_wait(fleet: usize, chance: f64) -> Duration {
    Duration::from_millis(10).mul_f64(fleet as f64 * (1.0 + chance))
}

/// Whether the status that an earlier leader left shows an agent that needs nothing soon.
pub fn is_settled(status: &SpokeStatus, ca: &FleetCa, now: SystemTime) -> bool {
    status.is_condition_true(READY)
        && status.certificate_issuer == Some(ca.signer_id())
        && status.trusted_cas.iter().cloned().eq(ca.trust().iter().map(fleet_ca::id))
        && status.certificate_expiry.as_ref().is_some_and(|expiry| SystemTime::from(expiry.0) > now + SAFE_LIFE)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use spokegate_storage::fixtures::new_ca;

    #[test]
    fn visits_are_spread_by_the_size_of_the_fleet() {
        assert_eq!([0.0, 1.0].map(|chance| routine_wait(5_000, chance).as_secs()), [50, 100]);
        assert!(routine_wait(50, 1.0) <= Duration::from_secs(1));
    }

    #[test]
    fn a_new_leader_of_a_large_fleet_calls_at_once_only_for_news() {
        let occasion = |config: &str| (config.to_owned(), String::new(), Route::default());
        let tunnel = |join| Some(Connectivity { join, ..Connectivity::default() });
        let calls_at_once = |steps: &[(&str, Option<Connectivity>, bool)]| {
            let mut schedule = Schedule::new(50_000);
            let mut step = |&(config, connectivity, may_wait)| {
                schedule.note(occasion(config), connectivity, may_wait);
                schedule.take_call()
            };
            steps.iter().map(&mut step).collect::<Vec<_>>()
        };
        let first = ("old", None, true);
        assert_eq!(calls_at_once(&[first, ("old", tunnel(false), true)]), [false, false]);
        assert_eq!(calls_at_once(&[first, ("old", tunnel(true), true)]), [false, true]);
        assert_eq!(calls_at_once(&[first, ("old", tunnel(false), false)]), [false, true]);
        // The agent is away when the orders change, and gets them when it returns.
        assert_eq!(calls_at_once(&[first, ("new", None, true), ("new", tunnel(false), true)]), [false, true, true]);
    }

    #[test]
    fn an_agent_that_is_unready_or_behind_on_a_ca_or_near_its_expiry_does_not_wait() {
        let (ca, other) = (new_ca(), new_ca().signer_id());
        let ready = |status| {
            json!([{
                "type": READY, "status": status, "reason": "", "message": "", "lastTransitionTime": "1970-01-01T00:00:00Z",
            }])
        };
        let settled_with = |change: fn(&mut SpokeStatus, String), conditions: Value, expiry: &str| {
            let stored = json!({"conditions": conditions, "certificateExpiry": expiry});
            let mut status: SpokeStatus = serde_json::from_value(stored).unwrap();
            (status.certificate_issuer, status.trusted_cas) = (Some(ca.signer_id()), vec![ca.signer_id()]);
            change(&mut status, other.clone());
            is_settled(&status, &ca, SystemTime::UNIX_EPOCH)
        };
        let (soon, late) = ("1970-01-01T12:00:00Z", "1970-03-01T00:00:00Z");
        assert!(settled_with(|_, _| (), ready("True"), late));
        assert!(!settled_with(|_, _| (), ready("False"), late));
        assert!(!settled_with(|_, _| (), ready("True"), soon));
        assert!(!settled_with(|status, other| status.certificate_issuer = Some(other), ready("True"), late));
        assert!(!settled_with(|status, dropped| status.trusted_cas.push(dropped), ready("True"), late));
    }
}
