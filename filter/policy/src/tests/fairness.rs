//! The order in which a busy hub starts its callers' requests.

use proptest::prelude::*;

use super::*;
use crate::engine::{FAIR_BUDGET, MAX_QUEUED, MIN_SEATS};

const USERS: [&str; 3] = ["alice", "bob", "carol"];

fn of(user: &str) -> Request {
    request(API, &bearer(user))
}

/// Each of `USERS` has authenticated, with their name as the token.
fn hub() -> (Gateway, Engine) {
    let mut gw = Gateway::new();
    let mut engine = gw.hub_engine();
    for user in USERS {
        gw.hub_servers.users.insert(user.into(), json!({"username": user}));
        assert!(gw.hub_servers.decide(&mut engine, of(user), NOW).outcome.is_ok());
        engine.on_done(1);
    }
    (gw, engine)
}

/// The streams that have to wait.
fn arrive(engine: &mut Engine, streams: impl Iterator<Item = u32>, sent: impl Fn(u32) -> Request) -> Vec<u32> {
    streams.filter(|&stream| engine.on_arrival(stream, sent(stream), NOW).is_none()).collect()
}

#[test]
fn steady_traffic_never_waits() {
    let (_, mut engine) = hub();
    for start in (0..3200).step_by(32) {
        assert!(arrive(&mut engine, start..start + 32, |_| of("alice")).is_empty());
        if engine.tick_period() == Some(Duration::from_millis(1)) {
            engine.tick(NOW);
        }
    }
}

#[test]
fn a_quiet_caller_skips_a_flood_whatever_becomes_of_the_flood() {
    let floods: [fn(u32) -> Request; 4] = [
        |_| of("alice"),
        |n| request(&format!("/unknown-{n}/api"), &bearer("alice")),
        |n| of(&format!("invalid-{n}")),
        |_| request::<&str>(API, &[]),
    ];
    for flood in floods {
        let (mut gw, mut engine) = hub();
        assert!(arrive(&mut engine, 1..=2000, flood).len() >= 2000 - FAIR_BUDGET);
        assert!(engine.on_arrival(2001, of("bob"), NOW).is_none());
        let decisions = gw.hub_servers.serve(&mut engine, NOW);
        let place = decisions.iter().position(|(stream, it)| *stream == 2001 && it.outcome.is_ok()).unwrap();
        assert!(place <= FAIR_BUDGET + 16, "{place}");
    }
}

#[test]
fn the_order_of_answers_does_not_tell_whether_a_cluster_exists() {
    let order = |exists: bool| {
        let (mut gw, mut engine) = hub();
        gw.hub_servers.fleet.spokes.retain(|_, _| exists);
        gw.hub_servers.send_snapshot(&mut engine, NOW);
        arrive(&mut engine, 1..=300, |n| request::<&str>(if n < 300 { "/unknown/api" } else { API }, &[]));
        Vec::from_iter(gw.hub_servers.serve(&mut engine, NOW).into_iter().map(|(stream, _)| stream))
    };
    assert!(order(true).contains(&300));
    assert_eq!(order(true), order(false));
}

#[test]
fn a_service_account_that_passes_through_skips_an_anonymous_flood() {
    let mut gw = Gateway::new().with_pass_through_all();
    let (mut engine, token) = (gw.hub_engine(), service_account("their-key"));
    assert!(gw.hub_servers.decide(&mut engine, of(&token), NOW).outcome.is_ok());
    arrive(&mut engine, 2..=1000, |n| if n < 1000 { request::<&str>(API, &[]) } else { of(&token) });
    let decisions = gw.hub_servers.serve(&mut engine, NOW);
    assert_eq!(decisions.iter().position(|(stream, it)| *stream == 1000 && it.outcome.is_ok()), Some(1));
}

/// The streams that start in `ticks` ticks, each `gap` milliseconds after the last.
fn run(engine: &mut Engine, now: &mut Duration, ticks: usize, gap: u64) -> Vec<u32> {
    let mut started = Vec::new();
    for _ in 0..ticks {
        *now += Duration::from_millis(gap);
        engine.tick(*now);
        while let Some(action) = engine.next_action(*now) {
            if let Action::Resume(stream, _) = action {
                started.push(stream);
            }
        }
    }
    started
}

#[test]
fn a_late_worker_has_few_of_a_floods_requests_in_flight_and_starts_others_at_once() {
    let ((_, mut engine), mut now) = (hub(), NOW);
    arrive(&mut engine, 1..=2000, |_| of("alice"));
    let answer = |engine: &mut Engine, streams: Vec<u32>| {
        streams.into_iter().for_each(|stream| _ = engine.on_response(stream, Headers::default, String::new));
    };
    let first = run(&mut engine, &mut now, 5, 10);
    answer(&mut engine, first);
    let second = run(&mut engine, &mut now, 10, 10);
    assert_eq!(second.len(), MIN_SEATS);
    assert!(engine.on_arrival(2001, of("bob"), now).is_some());
    assert!(engine.on_arrival(2002, request("/cluster2/api", &bearer("alice")), now).is_some());
    answer(&mut engine, second[..5].into());
    assert_eq!(run(&mut engine, &mut now, 2, 10).len(), 5);
    // Those that hang give up their seats. The last five responses were slow, which halves them.
    assert_eq!(run(&mut engine, &mut now, 1, 250).len(), MIN_SEATS / 2);
}

#[test]
fn a_worker_that_is_on_time_lets_all_through_to_a_server_that_has_yet_to_answer() {
    let ((_, mut engine), mut now) = (hub(), NOW);
    let waiting = arrive(&mut engine, 1..=2000, |_| of("alice"));
    assert_eq!(run(&mut engine, &mut now, 1000, 1), waiting);
    assert_ne!(engine.tick_period(), Some(Duration::from_millis(1)));
}

/// The requests in flight after a second, at a server with this round trip that answers so many in a millisecond.
fn in_flight(round_trip: u64, per_millisecond: usize) -> usize {
    let ((_, mut engine), mut now) = (hub(), NOW);
    let (mut open, mut next) = (std::collections::VecDeque::new(), 2001);
    arrive(&mut engine, 1..=2000, |_| of("alice"));
    for _ in 0..1000 {
        let started = run(&mut engine, &mut now, 1, 1);
        open.extend(started.into_iter().map(|stream| (now + Duration::from_millis(round_trip), stream)));
        for _ in 0..per_millisecond {
            let Some((_, stream)) = open.pop_front_if(|(due, _)| *due <= now) else { break };
            let _ = engine.on_response(stream, Headers::default, String::new);
            engine.on_done(stream);
            arrive(&mut engine, next..=next, |_| of("alice"));
            next += 1;
        }
    }
    open.len()
}

#[test]
fn a_flood_waits_on_the_hub_if_its_server_is_saturated_and_not_if_it_is_distant() {
    assert!(in_flight(2, 1) <= MIN_SEATS);
    assert!(in_flight(100, 100) > 16 * MIN_SEATS);
}

#[test]
fn a_flood_drains_if_its_saturated_server_then_answers_nothing() {
    let ((_, mut engine), mut now) = (hub(), NOW);
    let mut waiting = arrive(&mut engine, 1..=4000, |_| of("alice")).len();
    let mut open = std::collections::VecDeque::new();
    for _ in 0..1000 {
        open.extend(run(&mut engine, &mut now, 1, 1));
        if let Some(stream) = open.pop_front() {
            let _ = engine.on_response(stream, Headers::default, String::new);
            waiting -= 1;
        }
    }
    assert!(open.len() <= MIN_SEATS, "{}", open.len());
    assert_eq!(run(&mut engine, &mut now, 15_000, 1).len(), waiting - open.len());
}

#[test]
fn a_request_is_decided_when_its_wait_ends() {
    let (mut gw, mut engine) = hub();
    let waiting = arrive(&mut engine, 1..=200, |_| of("alice"));
    gw.spoke().suspended = true;
    gw.hub_servers.send_snapshot(&mut engine, NOW);
    let decisions = gw.hub_servers.serve(&mut engine, NOW);
    assert_eq!([decisions.len(), waiting.len()], [200 - FAIR_BUDGET; 2]);
    assert!(decisions.into_iter().all(|(_, it)| it.outcome.is_err_and(|reply| reply.code == 503)));
}

#[test]
fn the_queue_is_bounded_in_requests_and_in_bytes() {
    assert_eq!(arrive(&mut hub().1, 1..=6000, |_| of("alice")).len(), MAX_QUEUED);
    let padding = "x".repeat(200_000);
    let large = |_| request(API, &[("authorization", "Bearer alice"), ("padding", &padding)]);
    assert_eq!(arrive(&mut hub().1, 1..=200, large).len(), (8 << 20) / 200_100);
}

proptest! {
    #![proptest_config(Config { cases: 32, ..seeded() })]

    #[test]
    fn each_open_request_starts_once_and_in_its_callers_order(
        callers in prop::collection::vec(0..USERS.len(), 100..400),
        cancelled in prop::collection::btree_set(0..400u32, 0..50),
    ) {
        let (mut gw, mut engine) = hub();
        let user = |stream: u32| USERS[callers[stream as usize]];
        let mut waiting = arrive(&mut engine, 0..callers.len() as u32, |stream| of(user(stream)));
        cancelled.iter().for_each(|stream| engine.on_done(*stream));
        waiting.retain(|stream| !cancelled.contains(stream));
        let mut started: Vec<u32> = gw.hub_servers.serve(&mut engine, NOW).iter().map(|(stream, _)| *stream).collect();
        // A stable sort keeps each caller's order.
        [&mut waiting, &mut started].into_iter().for_each(|streams| streams.sort_by_key(|stream| user(*stream)));
        prop_assert_eq!(started, waiting);
    }
}
