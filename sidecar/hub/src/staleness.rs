//! Takes a replica out of service while it has lost the API server, or a watch, and another replica may not have.
//!
//! Such a replica would miss suspensions and revocations. When every replica has lost it, they all serve on.

use std::{collections::BTreeSet, time::Duration};

use prometheus_client::metrics::gauge::Gauge;
use spokegate_api::Address;
use spokegate_k8s::ApiContact;
use spokegate_supervisor::{Readiness, publish, sleep, spawn};
use spokegate_tunnel::{HubTransport, PeerContact};
use tokio::{sync::watch, time::Instant};

/// A check takes up to 3 s more.
const MAX_STALENESS: Duration = ApiContact::MAX_STALENESS;
/// A replica has lost contact once it has missed two probes. Replicas that lose it together differ by less than this.
const LOST_AFTER: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

const REASON: &str = "this hub replica has lost contact with the hub's API server, so its state may be stale";

type Answers = [(Option<Address>, PeerContact)];

pub fn readiness(contact: ApiContact, tunnel: HubTransport, failing_watches: Gauge) -> Readiness {
    let (sender, receiver) = watch::channel(Ok(()));
    spawn("staleness check", async move {
        let mut check = Check::new(Instant::now());
        loop {
            failing_watches.set(contact.failing_watches() as i64);
            tunnel.report_api_contact(contact.current_at());
            let is_lost = contact.current_at().elapsed() >= LOST_AFTER;
            let answers = if is_lost { tunnel.ask_peers_for_api_contact().await } else { Vec::new() };
            let is_serving = check.update(contact.current_at(), &answers, Instant::now());
            match publish(&sender, if is_serving { Ok(()) } else { Err(REASON.into()) }) {
                true if is_serving => tracing::info!("this hub replica serves again"),
                true => tracing::warn!("{REASON}"),
                false => {}
            }
            sleep(CHECK_INTERVAL).await;
        }
    });
    receiver
}

struct Check {
    /// When no other replica was last known to have newer state than this one.
    confirmed_at: Instant,
    /// The peers whose last answer was that they have lost contact too.
    also_lost: BTreeSet<Address>,
    is_serving: bool,
}

impl Check {
    fn new(now: Instant) -> Self {
        Self { confirmed_at: now, also_lost: BTreeSet::new(), is_serving: true }
    }

    /// Whether to serve, with caches that were last current at `current_at`.
    fn update(&mut self, current_at: Instant, answers: &Answers, now: Instant) -> bool {
        let age = now - current_at;
        if age < LOST_AFTER {
            self.also_lost.clear();
        } else if self.is_outage_shared(age, answers) {
            self.confirmed_at = now;
        }
        self.is_serving = now < self.confirmed_at.max(current_at) + MAX_STALENESS;
        self.is_serving
    }

    fn is_outage_shared(&mut self, own_age: Duration, answers: &Answers) -> bool {
        // The peer list may shrink during a relist, before the other caches have caught up.
        if answers.is_empty() {
            return self.is_serving;
        }
        let (mut is_confirmed, mut may_be_behind) = (false, false);
        for (address, contact) in answers {
            match (address, *contact) {
                // A peer that lost contact much later may know of a suspension that this replica missed.
                (Some(address), PeerContact::Age(age)) if age >= LOST_AFTER && age >= own_age - LOST_AFTER => {
                    self.also_lost.insert(address.clone());
                    is_confirmed = true;
                }
                (Some(address), PeerContact::Age(_)) => {
                    self.also_lost.remove(address);
                    may_be_behind = true;
                }
                // A firewall refuses connections too, so only a peer that had answered counts as having died.
                (Some(address), PeerContact::Down) => is_confirmed |= self.also_lost.contains(address),
                _ => may_be_behind = true,
            }
        }
        is_confirmed && !may_be_behind
    }
}

#[cfg(test)]
mod tests {
    use PeerContact::{Down, Unknown};

    use super::*;

    const CURRENT: PeerContact = PeerContact::Age(Duration::from_secs(2));

    fn lost_at(second: u64, now: u64) -> PeerContact {
        if now <= second + 2 { CURRENT } else { PeerContact::Age(Duration::from_secs(now - second)) }
    }

    /// The seconds of the first two minutes at which a replica that loses contact at 0 stops or resumes serving.
    fn changes(peers: impl Fn(u64) -> Vec<PeerContact>) -> Vec<u64> {
        let start = Instant::now();
        let mut check = Check::new(start);
        let has_changed = |second: &u64| {
            let answers: Vec<_> = (1..).map(|port| Address::new("peer", port).ok()).zip(peers(*second)).collect();
            let was_serving = check.is_serving;
            was_serving != check.update(start, &answers, start + Duration::from_secs(*second))
        };
        (0..120).filter(has_changed).collect()
    }

    #[test]
    fn a_replica_serves_on_if_it_is_the_only_one_or_all_have_lost_contact() {
        assert_eq!(changes(|_| vec![]), [0; 0]);
        assert_eq!(changes(|now| vec![lost_at(0, now), lost_at(4, now)]), [0; 0]);
        assert_eq!(changes(|now| vec![lost_at(0, now), Down]), [0; 0]);
        assert_eq!(changes(|now| vec![if now < 30 { lost_at(0, now) } else { Down }]), [0; 0]);
    }

    #[test]
    fn a_replica_stops_if_a_peer_has_contact_or_may_have() {
        for peer in [CURRENT, Down, Unknown] {
            assert_eq!(changes(|_| vec![peer]), [15], "{peer:?}");
        }
        assert_eq!(changes(|now| vec![lost_at(0, now), CURRENT]), [15]);
        assert_eq!(changes(|now| vec![lost_at(0, now), Unknown]), [15]);
    }

    #[test]
    fn after_an_outage_a_replica_has_time_to_catch_up_with_its_peer() {
        let peer = |now| match now {
            ..=30 => lost_at(0, now),
            31..=35 => CURRENT,
            _ => Down,
        };
        assert_eq!(changes(|now| vec![peer(now)]), [45]);
    }

    #[test]
    fn a_replica_that_fell_behind_resumes_only_once_it_is_current() {
        assert_eq!(changes(|now| vec![lost_at(30, now)]), [15]);
        assert_eq!(changes(|now| if now < 30 { vec![CURRENT] } else { vec![] }), [15]);
        let (mut check, later) = (Check::new(Instant::now()), Instant::now() + 2 * MAX_STALENESS);
        assert!(!check.update(Instant::now(), &[(None, Unknown)], later));
        assert!(check.update(later, &[], later));
    }
}
