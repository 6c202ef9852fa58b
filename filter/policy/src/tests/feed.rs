//! How a worker follows the feed, and what it answers while it cannot.

use std::time::Duration;

use proptest::prelude::*;
use serde_json::{Value, json};
use spokegate_types::{
    config::{FilterConfig, Outage},
    feed::MAX_SILENCE,
};

use super::{ALICE, ALPN, API, FEED_KEY, Gateway, NOW, alice, headers, merged, request, seeded, texts};
use crate::{
    callout::CalloutResponse,
    engine::{Action, Decision, Engine},
};

/// A hub that has alice in its cache.
fn warm(gw: &mut Gateway) -> Engine {
    gw.hub.cache_seconds = 3600;
    let mut engine = gw.hub_engine();
    assert_eq!(outcome(gw.hub_servers.decide(&mut engine, alice(), NOW)), "allowed");
    engine
}

fn outcome(decision: Decision) -> String {
    decision.outcome.map_or_else(|reply| format!("{} {}", reply.code, reply.body), |_| "allowed".into())
}

/// Answers the poll in flight. Returns the path of the next, if it follows at once, and the requests that resumed.
fn answer(engine: &mut Engine, update: Option<Value>, now: Duration) -> (Option<String>, Vec<String>) {
    let (status, body) = (update.as_ref().map(|_| 200), update.unwrap_or_default().to_string());
    engine.on_callout_response(FEED_KEY, &CalloutResponse { status, body: body.as_bytes() });
    let (mut path, mut resumed) = (None, Vec::new());
    while let Some(action) = engine.next_action(now) {
        match action {
            Action::Dispatch(FEED_KEY, callout) => path = Some(callout.headers[1].1.clone()),
            Action::Resume(_, decision) => resumed.push(outcome(decision)),
            _ => {}
        }
    }
    (path, resumed)
}

fn get(engine: &mut Engine, cluster: &str) -> String {
    outcome(engine.on_request(1, request(&format!("/{cluster}/api"), &[ALICE]), NOW).unwrap())
}

#[test]
fn a_delta_changes_only_the_spokes_that_it_names() {
    let mut engine = warm(&mut Gateway::new());
    let added = json!({"cursor": "2", "spokes": {"new": {"serverName": "new.test"}}});
    assert_eq!(answer(&mut engine, Some(added), NOW).0.unwrap(), "/2");
    assert_eq!([get(&mut engine, "cluster1"), get(&mut engine, "new")], ["allowed"; 2]);
    answer(&mut engine, Some(json!({"cursor": "3", "spokes": {"cluster1": null}})), NOW);
    assert!(get(&mut engine, "cluster1").contains("is not registered"));
    assert_eq!(get(&mut engine, "new"), "allowed");
}

#[test]
fn a_snapshot_replaces_the_fleet_only_with_its_last_page() {
    let mut engine = warm(&mut Gateway::new());
    let page = |name: &str, more| Some(merged(json!({"cursor": "2", "spokes": {name: {"serverName": "x"}}}), &more));
    answer(&mut engine, page("a", json!({"reset": true, "partial": true})), NOW);
    assert_eq!(get(&mut engine, "cluster1"), "allowed");
    answer(&mut engine, page("b", json!({})), NOW);
    assert_eq!([get(&mut engine, "a"), get(&mut engine, "b")], ["allowed"; 2]);
    assert!(get(&mut engine, "cluster1").contains("is not registered"));
}

#[test]
fn a_new_worker_holds_requests_until_its_first_poll_ends() {
    for (update, expected) in [(Some(json!({"cursor": "1", "reset": true})), "401"), (None, "503")] {
        let mut engine = Engine::new(FilterConfig::Hub(Gateway::new().hub));
        assert!(engine.on_request(1, request::<&str>(API, &[]), NOW).is_none());
        assert!(matches!(engine.next_action(NOW), Some(Action::Dispatch(FEED_KEY, _))));
        let resumed = answer(&mut engine, update, NOW).1;
        assert!(resumed.len() == 1 && resumed[0].starts_with(expected), "{resumed:?}");
    }
}

#[test]
fn an_answer_that_was_delayed_past_the_limit_allows_no_request() {
    let (mut engine, late) = (warm(&mut Gateway::new()), NOW + 2 * MAX_SILENCE);
    assert!(engine.on_request(2, alice(), late).is_none());
    assert!(answer(&mut engine, Some(json!({"cursor": "2"})), late).1.is_empty());
    assert_eq!(answer(&mut engine, Some(json!({"cursor": "2"})), late).1, ["allowed"]);
}

#[test]
fn the_cause_of_a_failed_dial_replaces_only_envoys_own_503() {
    let mut gw = Gateway::new();
    gw.spoke().outage = Some(Outage::DialFailed("the port is closed".into()));
    let mut engine = warm(&mut gw);
    let mut respond = |details: &str| {
        let outcome = engine.on_response(1, || headers(&[(":status", "503")]), || details.into());
        outcome.unwrap().err().map(|reply| reply.body)
    };
    assert_eq!(respond("via_upstream"), None);
    let body =
        respond("upstream_reset_before_response_started{remote_connection_failure|/state/upstream.sock}").unwrap();
    assert!(body.contains("is offline: the port is closed") && !body.contains("sock"), "{body}");
}

#[test]
fn a_pool_epoch_is_added_to_the_protocols_that_the_request_needs() {
    let mut gw = Gateway::new();
    assert!(texts(&gw.through_hub(alice()).unwrap(), ALPN).is_empty());
    gw.spoke().pool_epoch = 3;
    assert_eq!(texts(&gw.through_hub(alice()).unwrap(), ALPN), ["h2,spokegate-pool/3"]);
    let upgrade = gw.through_hub(request(API, &[ALICE, ("upgrade", "websocket")])).unwrap();
    assert_eq!(texts(&upgrade, ALPN), ["spokegate-upgrade/1,http/1.1,spokegate-pool/3"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_request_is_allowed_exactly_if_the_feed_is_current_and_replica_and_cluster_serve(
        silence in 0..15u64, refuses: bool, is_offline: bool,
    ) {
        let mut gw = Gateway::new();
        let mut engine = warm(&mut gw);
        gw.hub_servers.refusal = refuses.then(|| "a task has died".into());
        gw.spoke().outage = is_offline.then(|| Outage::Offline("no tunnel".into()));
        gw.hub_servers.send_snapshot(&mut engine, NOW);
        gw.hub_servers.is_feed_down = true;
        let result = outcome(gw.hub_servers.decide(&mut engine, alice(), NOW + Duration::from_secs(silence)));
        let expected = match (silence > MAX_SILENCE.as_secs(), refuses, is_offline) {
            (true, ..) => "no current list of clusters",
            (_, true, _) => "is not serving: a task has died",
            (_, _, true) => "is offline: no tunnel",
            _ => "allowed",
        };
        prop_assert!(result.contains(expected) && (expected == "allowed" || result.starts_with("503")), "{result}");
    }
}
