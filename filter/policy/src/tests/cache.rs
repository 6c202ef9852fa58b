//! The token cache, singleflight, the rate limit and the stream limiter.

use super::*;

fn unknown_token(n: u32) -> Request {
    request(API, &bearer(&format!("bad-{n}")))
}

fn code(decision: Decision) -> u16 {
    decision.outcome.err().map_or(200, |local_reply| local_reply.code)
}

#[test]
fn singleflight_sends_one_token_review_and_resumes_few_requests_per_tick() {
    for (sent, expected) in [(alice as fn() -> Request, 200), (|| unknown_token(0), 401)] {
        let mut gw = Gateway::new();
        let mut engine = gw.hub_engine();
        assert!((1..=5_000).all(|stream| engine.on_request(stream, sent(), NOW).is_none()));
        engine.on_done(1);
        let decisions = gw.hub_servers.serve(&mut engine, NOW);
        assert_eq!((decisions.len(), gw.hub_servers.callouts.len()), (4_999, 1));
        assert!(decisions.into_iter().all(|(_, decision)| code(decision) == expected));
    }
}

#[test]
fn paused_requests_are_capped_at_streams_per_cluster_and_twice_that_for_cached_callers() {
    let mut gw = Gateway::new();
    gw.hub.limits.streams_per_cluster = 2;
    let mut engine = gw.hub_engine();
    gw.hub_servers.decide(&mut engine, alice(), NOW);
    let later = NOW + Duration::from_secs(60);
    gw.hub_servers.send_snapshot(&mut engine, later);
    let sent = [unknown_token(0), unknown_token(1), unknown_token(0), alice(), alice(), alice()];
    let codes: Vec<_> =
        (2..).zip(sent).map(|(stream, sent)| engine.on_request(stream, sent, later).map(code)).collect();
    assert_eq!(codes, [None, None, Some(429), None, None, Some(429)]);
    (2..7).for_each(|stream| engine.on_done(stream));
    assert!(engine.on_request(8, unknown_token(2), later).is_none());
}

#[test]
fn one_request_does_not_queue_behind_a_burst_whose_lookup_finished_first() {
    let mut gw = Gateway::new();
    let mut engine = gw.hub_engine();
    (1..=1000).for_each(|stream| _ = engine.on_request(stream, unknown_token(0), NOW));
    engine.on_request(1001, alice(), NOW);
    let decisions = gw.hub_servers.serve(&mut engine, NOW);
    assert_eq!(decisions.iter().position(|(stream, _)| *stream == 1001), Some(1));
}

#[test]
fn positive_and_negative_entries_expire_at_the_ttl() {
    let mut gw = Gateway::new();
    let mut engine = gw.hub_engine();
    let user = gw.hub_servers.users.remove("hub-secret").unwrap();
    let mut at = |seconds, servers: &mut MockServers| {
        code(servers.decide(&mut engine, alice(), NOW + Duration::from_secs(seconds)))
    };
    assert_eq!(at(0, &mut gw.hub_servers), 401);
    gw.hub_servers.users.insert("hub-secret".into(), user);
    assert_eq!([at(7, &mut gw.hub_servers), at(10, &mut gw.hub_servers)], [401, 200]);
    gw.hub_servers.is_down = true;
    assert_eq!([at(19, &mut gw.hub_servers), at(20, &mut gw.hub_servers)], [200, 503]);
    gw.hub_servers.is_down = false;
    assert_eq!(at(20, &mut gw.hub_servers), 200);
}

#[test]
fn an_entry_in_use_is_refreshed_before_it_expires() {
    let mut gw = Gateway::new();
    let mut engine = gw.hub_engine();
    let waits = (0..60).filter(|&s| gw.hub_servers.decide(&mut engine, alice(), NOW + Duration::from_secs(s)).waited);
    assert_eq!(waits.count(), 1);
}

#[test]
fn a_new_spoke_keeps_the_cache_and_new_audiences_do_not() {
    let mut gw = Gateway::new();
    let mut engine = gw.hub_engine();
    let mut waits = |gw: &mut Gateway| {
        engine.configure(FilterConfig::Hub(gw.hub.clone()));
        gw.hub_servers.decide(&mut engine, alice(), NOW).waited
    };
    assert!(waits(&mut gw));
    gw.hub_servers.fleet.spokes.insert("new".parse().unwrap(), SpokeRoute::default());
    assert!(!waits(&mut gw));
    gw.hub.token_audiences = vec!["gateway".into()];
    assert!(waits(&mut gw));
}

#[test]
fn unknown_tokens_are_rate_limited_and_a_cached_caller_is_not() {
    let mut gw = Gateway::new();
    gw.hub.limits.reviews_per_second = 5;
    let mut engine = gw.hub_engine();
    gw.hub_servers.decide(&mut engine, alice(), NOW);
    let later = NOW + Duration::from_secs(60);
    let codes: Vec<u16> = (0..7).map(|n| code(gw.hub_servers.decide(&mut engine, unknown_token(n), later))).collect();
    assert_eq!(codes, [401, 401, 401, 401, 401, 429, 429]);
    assert_eq!(code(gw.hub_servers.decide(&mut engine, alice(), later)), 200);
}

#[test]
fn a_flood_does_not_refuse_a_cached_token_beside_a_refused_certificate() {
    let mut gw = Gateway::new();
    (gw.hub.limits.reviews_per_second, gw.hub.client_trust) = (2, Some("trust".into()));
    gw.hub_servers.has_revoked_certificates = true;
    let mut engine = gw.hub_engine();
    let mut send = |request, now| code(gw.hub_servers.decide(&mut engine, request, now));
    let with_certificate = |hash: &str| {
        let chain = format!("Hash={hash};Chain=\"pem\"");
        Request { has_certificate: true, ..request(API, &[ALICE, ("x-forwarded-client-cert", &chain)]) }
    };
    assert_eq!(send(with_certificate("ab"), NOW), 200);
    let later = NOW + Duration::from_secs(60);
    assert_eq!([0, 1, 2].map(|n| send(unknown_token(n), later)), [401, 401, 429]);
    // A certificate that was never checked may be valid, and so name another user than the token.
    assert_eq!(["ab", "cd"].map(|hash| send(with_certificate(hash), later)), [200, 429]);
}

#[test]
fn a_new_configuration_resets_no_limit() {
    for limits in [json!({"reviewsPerSecond": 1}), json!({"pendingReviews": 1}), json!({"streamsPerCluster": 1})] {
        let mut gw = Gateway::new();
        gw.hub.limits = serde_json::from_value(limits).unwrap();
        let mut engine = gw.hub_engine();
        assert!(engine.on_request(2, unknown_token(0), NOW).is_none());
        gw.hub.audit = false;
        engine.configure(FilterConfig::Hub(gw.hub.clone()));
        assert_eq!(engine.on_request(3, unknown_token(1), NOW).map(code), Some(429));

        gw.hub_servers.serve(&mut engine, NOW);
        let later = NOW + Duration::from_secs(1);
        assert_eq!(code(gw.hub_servers.decide(&mut engine, alice(), later)), 200);
    }
}

#[test]
fn a_stream_holds_its_permit_until_it_is_done() {
    for limits in [json!({"streamsPerCaller": 1}), json!({"streamsPerCluster": 1})] {
        let mut gw = Gateway::new();
        gw.hub.limits = serde_json::from_value(limits).unwrap();
        let mut engine = gw.hub_engine();
        assert_eq!(code(gw.hub_servers.decide(&mut engine, alice(), NOW)), 200);
        engine.configure(FilterConfig::Hub(gw.hub.clone()));
        assert_eq!(engine.on_request(2, alice(), NOW).map(code), Some(429));
        engine.on_done(1);
        assert_eq!(engine.on_request(3, alice(), NOW).map(code), Some(200));
    }
}

#[test]
fn no_caller_takes_all_of_a_clusters_streams_or_connections() {
    for (streams, more, allowed) in [(8, None, 6), (10_000, Some(("upgrade", "websocket")), 512)] {
        let mut gw = Gateway::new();
        gw.hub.limits.streams_per_cluster = streams;
        gw.hub_servers.users.insert("bobs".into(), json!({"username": "bob"}));
        let mut engine = gw.hub_engine();
        let of = |token| request(API, &[vec![("authorization", token)], more.into_iter().collect()].concat());
        gw.hub_servers.decide(&mut engine, of(ALICE.1), NOW);
        engine.on_done(1);
        let codes: Vec<u16> =
            (2..600).filter_map(|stream| engine.on_request(stream, of(ALICE.1), NOW)).map(code).collect();
        assert_eq!(codes.iter().position(|code| *code == 429), Some(allowed));
        assert_eq!(code(gw.hub_servers.decide(&mut engine, of("Bearer bobs"), NOW)), 200);
    }
}
