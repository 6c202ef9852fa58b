//! Open streams end when their credential expires or is revoked.

use proptest::prelude::*;

use super::*;

const WATCH: &str = "/cluster1/api/v1/pods?watch=1";
const LOG: &str = "/cluster1/api/v1/namespaces/a/pods/p/log?follow=true";

/// A hub with open streams, and its clock.
struct Hub {
    gw: Gateway,
    engine: Engine,
    now: Duration,
    streams: u32,
}

impl Hub {
    fn new(mut gw: Gateway) -> Self {
        gw.hub.client_trust = Some("digest".into());
        Self { engine: gw.hub_engine(), gw, now: NOW, streams: 0 }
    }

    /// Returns the stream's id, and the URL that the cluster gets.
    fn open_with(&mut self, sent: Request) -> (u32, String) {
        self.streams += 1;
        let before = sent.headers.clone();
        let immediate = self.engine.on_request(self.streams, sent, self.now);
        let decision = immediate.or_else(|| Some(self.gw.hub_servers.serve(&mut self.engine, self.now).pop()?.1));
        let forwarded = edited(before, decision.unwrap().outcome.ok().expect("the stream is allowed"));
        (self.streams, forwarded.text(":path").unwrap().into())
    }

    fn open(&mut self, url: &str, bearer: &str) -> u32 {
        self.open_with(request(url, &[("authorization", bearer)])).0
    }

    /// carol's certificate expires in 5 s.
    fn open_as_carol(&mut self, url: &str) -> (u32, String) {
        let sent = request(url, &[("x-forwarded-client-cert", "Hash=ab;Chain=\"pem\"")]);
        self.open_with(Request { has_certificate: true, ..sent })
    }

    /// Returns the bearer of a JWT that the hub accepts.
    fn account(&mut self, name: &str, seconds: u64) -> String {
        let token = jwt("hub-key", json!({"sub": name, "exp": self.now.as_secs() + seconds}));
        self.servers().users.insert(token.clone(), json!({"username": name}));
        format!("Bearer {token}")
    }

    fn reject(&mut self, bearer: &str) {
        self.servers().users.remove(&bearer["Bearer ".len()..]);
    }

    fn servers(&mut self) -> &mut MockServers {
        &mut self.gw.hub_servers
    }

    fn reconfigure(&mut self, change: impl FnOnce(&mut Gateway)) {
        change(&mut self.gw);
        self.engine.configure(FilterConfig::Hub(self.gw.hub.clone()));
    }

    /// Lets time pass, and returns the streams that were reset meanwhile.
    fn wait(&mut self, seconds: u64) -> Vec<u32> {
        let before = self.servers().ended.len();
        for _ in 0..seconds * 4 {
            self.now += Duration::from_millis(250);
            self.gw.hub_servers.serve(&mut self.engine, self.now);
        }
        self.servers().ended[before..].iter().filter(|ended| ended.reset).map(|ended| ended.stream).collect()
    }

    fn last_reason(&mut self) -> String {
        self.servers().ended.last().unwrap().reason.to_string()
    }
}

const NONE: [u32; 0] = [];

#[test]
fn a_revoked_certificate_ends_its_streams_even_after_it_has_expired() {
    for age in [1, 50] {
        let mut hub = Hub::new(Gateway::new());
        let (carols, _) = hub.open_as_carol(LOG);
        hub.open(LOG, ALICE.1);
        assert_eq!(hub.wait(age), NONE);
        hub.servers().has_revoked_certificates = true;
        hub.reconfigure(|gw| gw.hub.client_trust = Some("another digest".into()));
        assert_eq!(hub.wait(1), [carols]);
        assert!(hub.last_reason().contains("it is revoked"));
    }
}

#[test]
fn removing_the_last_client_ca_ends_the_streams_of_certificates() {
    let mut hub = Hub::new(Gateway::new());
    let (carols, _) = hub.open_as_carol(LOG);
    hub.reconfigure(|gw| gw.hub.client_trust = None);
    assert_eq!(hub.wait(2), [carols]);
}

#[test]
fn a_watch_gets_a_timeout_at_its_credentials_expiry_and_is_reset_only_if_that_is_ignored() {
    let mut hub = Hub::new(Gateway::new());
    let (watch, url) = hub.open_as_carol(WATCH);
    assert_eq!(url, "/api/v1/pods?timeoutSeconds=6&watch=1");
    assert_eq!(hub.wait(6), NONE);
    assert_eq!(hub.last_reason(), "the credential has expired");
    assert_eq!(hub.wait(4), [watch]);
}

#[test]
fn a_stream_outlives_its_token_until_its_user_is_inactive_for_the_grace_period() {
    let mut hub = Hub::new(Gateway::new());
    let first = hub.account("bob", 10);
    let exec = hub.open(LOG, &first);
    assert_eq!(hub.wait(90), NONE);

    let second = hub.account("bob", 20);
    let call = hub.open(API, &second);
    hub.engine.on_done(call);
    // The sidecar has the report, as it does for any worker.
    let seen = hub.now.as_secs();
    hub.servers().last_seen.insert("bob".into(), seen);
    assert_eq!(hub.wait(99), NONE);
    assert_eq!(hub.wait(3), [exec]);
    assert!(hub.last_reason().contains("grace period"));
}

#[test]
fn an_opaque_token_that_stops_working_ends_watches_at_once_and_others_after_the_grace_period() {
    let mut hub = Hub::new(Gateway::new());
    let (watch, log) = (hub.open(WATCH, ALICE.1), hub.open(LOG, ALICE.1));
    assert_eq!(hub.wait(30), NONE);
    hub.reject(ALICE.1);
    assert_eq!(hub.wait(5), [watch]);
    assert_eq!(hub.wait(90), NONE);
    assert_eq!(hub.wait(10), [log]);
}

#[test]
fn no_stream_ends_while_the_api_server_or_its_webhook_is_unavailable() {
    let outages: [fn(&mut MockServers); 2] = [
        |servers| servers.is_down = true,
        |servers| (servers.users, servers.status_error) = (BTreeMap::new(), Some("Post \"https://webhook\": EOF")),
    ];
    for outage in outages {
        let mut hub = Hub::new(Gateway::new().with_gate("*"));
        let bob = hub.account("bob", 1000);
        for bearer in [ALICE.1, &bob] {
            hub.open(WATCH, bearer);
            hub.open(LOG, bearer);
        }
        outage(hub.servers());
        assert_eq!(hub.wait(300), NONE);
    }
}

#[test]
fn removing_an_oidc_issuer_ends_the_streams_of_its_tokens_even_after_they_have_expired() {
    for lifetime in [5, 1000] {
        let mut hub = Hub::new(oidc::gw(""));
        let stream = hub.open(LOG, &oidc::token("k", json!({"exp": NOW.as_secs() + lifetime})));
        assert_eq!(hub.wait(20), NONE);
        hub.reconfigure(|gw| gw.hub.issuers.clear());
        assert_eq!(hub.wait(1), [stream]);
    }
}

#[test]
fn a_deleted_service_account_is_revoked_although_a_webhook_is_failing() {
    let mut hub = Hub::new(Gateway::new());
    let bob = hub.account("bob", 1000);
    let stream = hub.open(LOG, &bob);
    hub.reject(&bob);
    hub.servers().status_error = Some(r#"[serviceaccounts "bob" not found, Post "https://webhook": EOF]"#);
    assert_eq!(hub.wait(5), [stream]);
}

#[test]
fn a_pass_through_token_shows_activity_only_if_its_cluster_accepts_it() {
    for (status, is_active) in [("200", true), ("101", true), ("401", false)] {
        let mut hub = Hub::new(Gateway::new().with_pass_through_all());
        let stream = hub.open(LOG, &format!("Bearer {}", service_account("their-key")));
        hub.engine.on_response(stream, || headers(&[(":status", status)]), String::new);
        hub.wait(10);
        assert_eq!(!hub.servers().active.is_empty(), is_active, "{status}");
    }
}

#[test]
fn disabling_pass_through_ends_its_streams() {
    let mut hub = Hub::new(Gateway::new().with_pass_through_all());
    let stream = hub.open(WATCH, &format!("Bearer {}", service_account("their-key")));
    assert_eq!(hub.wait(20), NONE);
    hub.reconfigure(|gw| gw.spoke().pass_through = None);
    assert_eq!(hub.wait(1), [stream]);
}

#[test]
fn the_agent_ends_a_stream_whose_own_token_its_cluster_rejects() {
    let (mut gw, token) = (Gateway::new().with_pass_through_all(), service_account("their-key"));
    let (mut engine, servers) = (Engine::new(FilterConfig::Agent(gw.agent)), &mut gw.agent_servers);
    servers.users.insert(token.clone(), json!({"username": "deployer"}));
    servers.decide(&mut engine, request("/api/v1/pods?watch=1", &bearer(&token)), NOW);
    let mut ended_by = |second, servers: &mut MockServers| {
        servers.serve(&mut engine, NOW + Duration::from_secs(second));
        servers.ended.len()
    };
    assert_eq!(ended_by(2, servers), 0);
    servers.users.clear();
    assert_eq!(ended_by(6, servers), 1);
}

#[test]
fn revalidation_costs_one_token_review_per_credential_and_period() {
    let mut hub = Hub::new(Gateway::new());
    for caller in 0..20 {
        let bearer = hub.account(&format!("user-{caller}"), 10_000);
        (0..10).for_each(|_| _ = hub.open(WATCH, &bearer));
    }
    hub.servers().callouts.clear();
    assert_eq!(hub.wait(40), NONE);
    assert_eq!(hub.servers().callouts.len(), 20 * 10);
}

proptest! {
    #![proptest_config(Config { cases: 100, ..seeded() })]

    #[test]
    fn the_streams_that_end_within_five_seconds_are_exactly_those_of_who_lost_access(
        owners in prop::collection::vec((0..4usize, any::<bool>()), 1..80),
        rejected: [bool; 4],
        gate_closes in prop::bool::weighted(0.2),
        age in 0..12u64,
    ) {
        let mut hub = Hub::new(Gateway::new().with_gate("connect spokes cluster1"));
        let bearers = ["a", "b", "c", "d"].map(|name| hub.account(name, 10_000));
        let mut expected = Vec::new();
        for (owner, is_watch) in owners {
            let stream = hub.open(if is_watch { WATCH } else { LOG }, &bearers[owner]);
            expected.extend((rejected[owner] || gate_closes).then_some(stream));
        }
        prop_assert_eq!(hub.wait(age), NONE);
        bearers.iter().zip(rejected).filter(|(_, is_rejected)| *is_rejected).for_each(|(bearer, _)| hub.reject(bearer));
        hub.servers().allowed.retain(|_| !gate_closes);
        let mut ended = hub.wait(5);
        ended.sort_unstable();
        prop_assert_eq!(ended, expected);
        prop_assert_eq!(hub.wait(20), NONE);
    }
}
