//! The built `.wasm`, as a host sees it.

use std::time::Duration;

use serde_json::{Value, json};
use spokegate_filter_host::{Pairs, Stream, Vm};

fn pairs(list: &[(&str, &[u8])]) -> Pairs {
    list.iter().map(|(name, value)| (name.to_string(), value.to_vec())).collect()
}

fn values(pairs: &Pairs, name: &str) -> Vec<String> {
    pairs.iter().filter(|(key, _)| key == name).map(|(_, value)| String::from_utf8_lossy(value).into()).collect()
}

fn get(path: &[u8], more: &[(&str, &[u8])]) -> Stream {
    let head = [(":method", &b"GET"[..]), (":authority", b"gateway"), (":path", path)];
    Stream { request: pairs(&[&head, more].concat()), ..Stream::default() }
}

fn with_token(token: &str) -> Stream {
    get(b"/one/api/v1/pods", &[("authorization", format!("Bearer {token}").as_bytes())])
}

fn hub_config() -> Value {
    json!({"hub": {"impersonation": true, "audit": true, "cacheSeconds": 10, "clientTrust": "x"}})
}

fn started(config: Value) -> Vm {
    let mut vm = Vm::start();
    assert!(vm.configure(&config), "{}", vm.state().log);
    if config.get("hub").is_some() {
        vm.feed(json!({"cursor": "1", "reset": true, "spokes": {"one": {"serverName": "one.test"}}}));
    }
    vm
}

/// Lets time pass, with the feed's heartbeats.
fn wait(vm: &mut Vm, time: Duration) {
    vm.state().now += time;
    (0..2).for_each(|_| vm.feed(json!({"cursor": "1"})));
}

fn accepted() -> Option<(u16, Value)> {
    Some((201, json!({"status": {"authenticated": true, "user": {"username": "alice", "groups": ["system:masters"]}}})))
}

/// A hub that has `secret` in its cache.
fn warm_hub() -> Vm {
    let mut vm = started(hub_config());
    vm.request(with_token("secret"));
    vm.reply(accepted());
    vm
}

fn code(vm: &mut Vm, id: i32) -> Option<u32> {
    let (code, status) = vm.stream(id).local_reply.clone()?;
    assert_eq!((&status["kind"], &status["code"]), (&json!("Status"), &json!(code)));
    Some(code)
}

#[test]
fn the_hub_swaps_the_token_for_an_identity_that_the_agent_impersonates() {
    let mut hub = started(hub_config());
    let id = hub.request(with_token("secret"));
    assert!(!hub.stream(id).forwarded);
    let token_review = hub.reply(accepted());
    assert_eq!(token_review.upstream, "reviews");
    assert_eq!(values(&token_review.headers, ":path"), ["/apis/authentication.k8s.io/v1/tokenreviews"]);
    assert!(String::from_utf8_lossy(&token_review.body).contains("secret") && hub.state().log.is_empty());
    let at_hub = hub.stream(id);
    assert!(at_hub.forwarded && at_hub.filter_state["audit"].contains(r#""user":"alice""#));
    assert_eq!(at_hub.filter_state["route"], "agent");
    assert!(at_hub.request.iter().all(|(_, value)| !String::from_utf8_lossy(value).contains("secret")));

    let mut agent = started(json!({"agent": {"cluster": "one", "impersonation": true}}));
    let id = agent.request(Stream { request: at_hub.request.clone(), ..Stream::default() });
    let at_agent = agent.stream(id);
    assert!(at_agent.forwarded && at_agent.filter_state["route"] == "api-impersonated");
    assert_eq!(values(&at_agent.request, ":path"), ["/api/v1/pods"]);
    assert_eq!(values(&at_agent.request, "impersonate-user"), ["alice"]);
    assert_eq!(values(&at_agent.request, "impersonate-group"), ["cluster:hub:system:masters", "system:authenticated"]);
}

#[test]
fn one_token_review_serves_many_requests_and_outlives_the_first() {
    let mut vm = started(hub_config());
    let ids: Vec<i32> = (0..1000).map(|_| vm.request(with_token("secret"))).collect();
    vm.close(ids[0]);
    assert_eq!(vm.state().callouts.len(), 1);
    vm.reply(accepted());
    assert!(ids[1..].iter().all(|&id| vm.stream(id).forwarded));
}

#[test]
fn a_token_review_is_retried_if_its_root_context_is_deleted() {
    let mut vm = started(hub_config());
    let (id, first_root) = (vm.request(with_token("secret")), vm.root);
    assert!(vm.configure(&hub_config()));
    vm.close(first_root);
    vm.advance(Duration::ZERO);
    vm.reply(accepted());
    assert!(vm.stream(id).forwarded);
}

#[test]
fn the_feed_outlives_the_root_context_that_polled_it() {
    let mut vm = warm_hub();
    let first_root = vm.root;
    assert!(vm.configure(&hub_config()));
    vm.close(first_root);
    let id = vm.request(with_token("secret"));
    assert!(vm.stream(id).forwarded);
    vm.feed(json!({"cursor": "2", "spokes": {"one": {"serverName": "one.test", "suspended": true}}}));
    let id = vm.request(with_token("secret"));
    assert_eq!(code(&mut vm, id), Some(503));
}

#[test]
fn a_rejected_token_resets_its_watches_across_a_new_configuration_and_says_why() {
    let mut vm = warm_hub();
    let watch = || get(b"/one/api/v1/pods?watch=1", &[("authorization", b"Bearer secret")]);
    let ids: Vec<i32> = (0..1000).map(|_| vm.request(watch())).collect();
    assert!(vm.configure(&hub_config()));
    vm.advance(Duration::from_secs(5));
    assert_eq!(vm.state().callouts.len(), 1);
    vm.reply(Some((201, json!({"status": {}}))));
    for id in ids {
        assert!(vm.stream(id).is_reset);
        assert_eq!(vm.stream(id).filter_state["ended"], r#""ended":"the credential has expired","#);
    }
}

#[test]
fn a_cached_token_costs_no_callout_across_a_new_configuration_until_its_time_is_up() {
    let mut vm = warm_hub();
    assert!(vm.configure(&hub_config()));
    let id = vm.request(with_token("secret"));
    assert!(vm.stream(id).forwarded && vm.state().callouts.is_empty());
    let mut counted: Vec<&str> =
        vm.state().counters.iter().filter(|(_, n)| *n > 0).map(|(name, _)| name.as_str()).collect();
    counted.sort();
    assert_eq!(
        counted,
        ["authentications.method.token.cache.hit.total", "authentications.method.token.cache.miss.total"]
    );
    wait(&mut vm, Duration::from_secs(10));
    let id = vm.request(with_token("secret"));
    assert!(!vm.stream(id).forwarded);
}

#[test]
fn a_token_review_that_fails_in_any_way_is_a_503() {
    let mut vm = started(hub_config());
    for reply in [None, Some((401, json!({}))), Some((500, json!({}))), Some((201, json!("nonsense")))] {
        let id = vm.request(with_token("secret"));
        vm.reply(reply);
        assert_eq!(code(&mut vm, id), Some(503));
    }
}

#[test]
fn a_client_certificate_is_used_only_if_the_connection_has_one() {
    let mut vm = started(hub_config());
    let presented = || get(b"/one/api", &[("x-forwarded-client-cert", b"Hash=ab;Chain=\"pem\"")]);
    let id = vm.request(presented());
    assert_eq!(code(&mut vm, id), Some(401));
    let id = vm.request(Stream { has_certificate: true, ..presented() });
    let callout = vm.reply(Some((200, json!({"user": "carol", "groups": [], "extra": {}, "notAfter": u32::MAX}))));
    assert_eq!((callout.upstream.as_str(), callout.body.as_slice()), ("callers", &b"pem"[..]));
    assert!(vm.stream(id).forwarded);
}

#[test]
fn bytes_that_are_not_utf8_and_duplicates_never_trap() {
    let mut vm = warm_hub();
    let token = ("authorization", &b"Bearer secret"[..]);
    for (stream, expected) in [
        (get(b"/\xff\xfe/api", &[token]), Some(400)),
        (get(b"", &[token]), Some(400)),
        (get(b"/one/api", &[("authorization", b"Bearer \xff")]), Some(401)),
        (get(b"/one/api", &[token, token]), Some(400)),
        (get(b"/one/api", &[token, ("impersonate-user", b"\xc3")]), Some(400)),
        (get(b"/one/api", &[token, ("origin", b"\xff"), ("audit-id", b"\xff"), ("cookie", b"\xff")]), None),
    ] {
        let id = vm.request(stream);
        assert_eq!((code(&mut vm, id), vm.stream(id).forwarded), (expected, expected.is_none()));
    }
}

#[test]
fn a_redirect_out_of_the_prefix_is_replaced() {
    let mut vm = warm_hub();
    let id = vm.request(with_token("secret"));
    assert!(!vm.respond(id, pairs(&[(":status", b"302"), ("location", b"https://elsewhere/\xff")])));
    assert_eq!(code(&mut vm, id), Some(502));
}

#[test]
fn no_data_follows_an_upgrade_request_before_the_101() {
    let mut vm = warm_hub();
    for (status, passes) in [(None, false), (Some(b"200"), false), (Some(b"101"), true)] {
        let id = vm.request(get(b"/one/api", &[("authorization", b"Bearer secret"), ("upgrade", b"SPDY/3.1")]));
        assert!(status.is_none_or(|status| vm.respond(id, pairs(&[(":status", status)]))));
        assert_eq!(vm.request_data(id, 10), passes);
    }
}

#[test]
fn a_configuration_with_an_unknown_field_is_refused_by_name() {
    let mut vm = Vm::start();
    assert!(!vm.configure(&json!({"agent": {"onlyOnSundays": true}})));
    assert!(vm.state().log.contains("onlyOnSundays"));
}

#[test]
fn memory_stops_growing_under_a_flood_of_bad_tokens() {
    let mut vm = started(hub_config());
    let mut flood = |tokens: std::ops::Range<u32>| {
        for n in tokens {
            wait(&mut vm, Duration::from_millis(2));
            let id = vm.request(with_token(&format!("bad-{n}")));
            vm.reply(Some((201, json!({"status": {}}))));
            vm.close(id);
        }
        vm.memory_bytes()
    };
    let (full, later) = (flood(0..14_000), flood(14_000..28_000));
    assert!(later <= full + (128 << 10) && later < 8 << 20, "{full} bytes, then {later}");
}
