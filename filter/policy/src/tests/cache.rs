//! How answers are shared, kept and rationed.

use super::*;

fn alice() -> Request {
    request("/cluster1/api", &[ALICE])
}

fn stranger(n: u32) -> Request {
    request("/cluster1/api", &[("authorization", format!("Bearer bad-{n}"))])
}

fn code(verdict: Verdict) -> u16 {
    verdict.outcome.err().map_or(200, |rejection| rejection.code)
}

#[test]
fn any_number_of_requests_share_one_review_and_are_resumed_a_few_a_tick() {
    for (sent, expected) in [(alice as fn() -> Request, 200), (|| stranger(0), 401)] {
        let mut path = Path::new();
        let mut engine = path.hub_engine();
        assert!((1..=5_000).all(|stream| engine.request(stream, sent(), NOW).is_none()));
        engine.done(1);
        let verdicts = path.hub_servers.serve(&mut engine, NOW);
        assert_eq!((verdicts.len(), path.hub_servers.asked.len()), (4_999, 1));
        assert!(verdicts.into_iter().all(|(_, verdict)| code(verdict) == expected));
    }
}

#[test]
fn no_more_requests_wait_than_a_cluster_takes_and_as_many_of_known_callers() {
    let mut path = Path::new();
    path.hub.limits.streams_per_cluster = 2;
    let mut engine = path.hub_engine();
    path.hub_servers.judge(&mut engine, alice(), NOW);
    let later = NOW + Duration::from_secs(60);
    let sent = [stranger(0), stranger(1), stranger(0), alice(), alice(), alice()];
    let codes: Vec<_> = (2..).zip(sent).map(|(stream, sent)| engine.request(stream, sent, later).map(code)).collect();
    assert_eq!(codes, [None, None, Some(429), None, None, Some(429)]);
    (2..7).for_each(|stream| engine.done(stream));
    assert!(engine.request(8, stranger(2), later).is_none());
}

#[test]
fn one_request_overtakes_a_burst_whose_answer_came_first() {
    let mut path = Path::new();
    let mut engine = path.hub_engine();
    (1..=1000).for_each(|stream| _ = engine.request(stream, stranger(0), NOW));
    engine.request(1001, alice(), NOW);
    let verdicts = path.hub_servers.serve(&mut engine, NOW);
    assert_eq!(verdicts.iter().position(|(stream, _)| *stream == 1001), Some(1));
}

#[test]
fn yes_and_no_are_kept_for_the_cache_time_and_no_longer() {
    let mut path = Path::new();
    let mut engine = path.hub_engine();
    let user = path.hub_servers.users.remove("hub-secret").unwrap();
    let mut at =
        |seconds, servers: &mut Servers| code(servers.judge(&mut engine, alice(), NOW + Duration::from_secs(seconds)));
    assert_eq!(at(0, &mut path.hub_servers), 401);
    path.hub_servers.users.insert("hub-secret".into(), user);
    assert_eq!([at(7, &mut path.hub_servers), at(10, &mut path.hub_servers)], [401, 200]);
    path.hub_servers.is_down = true;
    assert_eq!([at(19, &mut path.hub_servers), at(20, &mut path.hub_servers)], [200, 503]);
    path.hub_servers.is_down = false;
    assert_eq!(at(20, &mut path.hub_servers), 200);
}

#[test]
fn a_busy_caller_waits_only_once() {
    let mut path = Path::new();
    let mut engine = path.hub_engine();
    let waits = (0..60).filter(|&s| path.hub_servers.judge(&mut engine, alice(), NOW + Duration::from_secs(s)).waited);
    assert_eq!(waits.count(), 1);
}

#[test]
fn a_new_spoke_keeps_the_cache_and_new_audiences_do_not() {
    let mut path = Path::new();
    let mut engine = path.hub_engine();
    let mut waits = |path: &mut Path| {
        engine.configure(FilterConfig::Hub(path.hub.clone()));
        path.hub_servers.judge(&mut engine, alice(), NOW).waited
    };
    assert!(waits(&mut path));
    path.hub.spokes.insert("new".parse().unwrap(), SpokeRoute::default());
    assert!(!waits(&mut path));
    path.hub.token_audiences = vec!["gateway".into()];
    assert!(waits(&mut path));
}

#[test]
fn a_flood_is_rationed_and_a_known_caller_is_not() {
    let mut path = Path::new();
    path.hub.limits.reviews_per_second = 5;
    let mut engine = path.hub_engine();
    path.hub_servers.judge(&mut engine, alice(), NOW);
    let later = NOW + Duration::from_secs(60);
    let codes: Vec<u16> = (0..7).map(|n| code(path.hub_servers.judge(&mut engine, stranger(n), later))).collect();
    assert_eq!(codes, [401, 401, 401, 401, 401, 429, 429]);
    assert_eq!(code(path.hub_servers.judge(&mut engine, alice(), later)), 200);
}

#[test]
fn a_stream_holds_its_seat_until_it_is_done() {
    for limits in [json!({"streamsPerCaller": 1}), json!({"streamsPerCluster": 1})] {
        let mut path = Path::new();
        path.hub.limits = serde_json::from_value(limits).unwrap();
        let mut engine = path.hub_engine();
        assert_eq!(code(path.hub_servers.judge(&mut engine, alice(), NOW)), 200);
        assert_eq!(engine.request(2, alice(), NOW).map(code), Some(429));
        engine.done(1);
        assert_eq!(engine.request(3, alice(), NOW).map(code), Some(200));
    }
}

#[test]
fn no_caller_takes_all_of_a_clusters_seats_or_connections() {
    for (streams, more, admitted) in [(8, None, 6), (10_000, Some(("upgrade", "websocket")), 512)] {
        let mut path = Path::new();
        path.hub.limits.streams_per_cluster = streams;
        path.hub_servers.users.insert("bobs".into(), json!({"username": "bob"}));
        let mut engine = path.hub_engine();
        let of =
            |token| request("/cluster1/api", &[vec![("authorization", token)], more.into_iter().collect()].concat());
        path.hub_servers.judge(&mut engine, of(ALICE.1), NOW);
        engine.done(1);
        let codes: Vec<u16> =
            (2..600).filter_map(|stream| engine.request(stream, of(ALICE.1), NOW)).map(code).collect();
        assert_eq!(codes.iter().position(|code| *code == 429), Some(admitted));
        assert_eq!(code(path.hub_servers.judge(&mut engine, of("Bearer bobs"), NOW)), 200);
    }
}
