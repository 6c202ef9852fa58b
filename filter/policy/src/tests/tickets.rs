//! What a ticket is good for, on which workers, and for how long.

use proptest::{collection::vec, prelude::*};
use spokegate_types::{
    config::FleetApiConfig,
    fleet_caller::FleetCaller,
    header_names::{FLEET_CALLER, IDENTITY, TICKET},
};

use super::*;
use crate::engine::{LEASE, LocalData, SLOTS};

const VERSION: &str = "/_fleet/all/version";

/// The workers of one hub Envoy, with the clusters `cluster1` and `cluster2`.
pub(super) struct Workers {
    gw: Gateway,
    shared: LocalData,
    engines: Vec<Engine>,
    streams: u32,
    now: Duration,
}

impl Workers {
    pub fn new(count: usize) -> Self {
        Self::of(Gateway::new(), count)
    }

    pub fn of(mut gw: Gateway, count: usize) -> Self {
        gw.hub.fleet_api = Some(FleetApiConfig { login: "{}".into(), requests_per_caller: SLOTS + 1 });
        gw.hub.domain = Some("gate.test".into());
        let route = gw.spoke().clone();
        gw.hub_servers.fleet.spokes.insert("cluster2".parse().unwrap(), route);
        let shared = LocalData::default();
        let start = |_| {
            let mut engine = Engine::sharing(FilterConfig::Hub(gw.hub.clone()), Box::new(shared.clone()));
            gw.hub_servers.send_snapshot(&mut engine, NOW);
            engine
        };
        Self { engines: (0..count).map(start).collect(), gw, shared, streams: 0, now: NOW }
    }

    /// Returns the stream's id, and the headers that are forwarded or the status of the filter's own reply.
    pub fn send(&mut self, worker: usize, sent: Request) -> (u32, Result<Headers, u16>) {
        self.streams += 1;
        let (before, engine) = (sent.headers.clone(), &mut self.engines[worker]);
        let immediate = engine.on_request(self.streams, sent, self.now);
        let decision = immediate.or_else(|| Some(self.gw.hub_servers.serve(engine, self.now).pop()?.1)).unwrap();
        (self.streams, decision.outcome.map(|edits| edited(before, edits)).map_err(|reply| reply.code))
    }

    pub fn open(&mut self, worker: usize, url: &str) -> (u32, String) {
        let (stream, headers) = self.send(worker, request(url, &[ALICE]));
        (stream, texts(&headers.unwrap(), TICKET).remove(0))
    }

    pub fn inner(&mut self, worker: usize, ticket: &str, url: &str) -> Result<Headers, u16> {
        self.send(worker, Request { is_inner: true, ..request(url, &[(TICKET, ticket)]) }).1
    }

    fn works(&mut self, worker: usize, ticket: &str) -> bool {
        self.inner(worker, ticket, "/cluster1/version").is_ok()
    }

    /// Only these workers run meanwhile.
    fn wait(&mut self, seconds: u64, workers: &[usize]) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            workers.iter().for_each(|&worker| drop(self.gw.hub_servers.serve(&mut self.engines[worker], self.now)));
        }
    }
}

#[derive(Clone, Debug)]
struct Call {
    group: String,
    namespace: Option<String>,
    resource: String,
    name: Option<String>,
    is_watch: bool,
}

impl Call {
    fn any() -> impl Strategy<Value = Self> {
        let rarely = |usual: &'static str, other: &'static str| prop_oneof![7 => usual, 1 => other];
        let namespace = prop::option::weighted(0.9, rarely("a", "b|a@cluster[12]"));
        let name = prop::option::weighted(0.4, rarely("n", "m|n@cluster[12]"));
        (rarely("api", "apis/g"), namespace, rarely("pods", "secrets"), name, any::<bool>()).prop_map(
            |(group, namespace, resource, name, is_watch)| Self { group, namespace, resource, name, is_watch },
        )
    }

    fn url(&self) -> String {
        let namespace = self.namespace.as_ref().map_or(String::new(), |name| format!("/namespaces/{name}"));
        let name = self.name.as_ref().map_or(String::new(), |name| format!("/{name}"));
        format!("/{}/v1{namespace}/{}{name}?watch={}", self.group, self.resource, self.is_watch)
    }
}

proptest! {
    #![proptest_config(Config { cases: 1000, ..seeded() })]

    /// Over a tenth of these are permitted.
    #[test]
    fn an_inner_call_passes_just_if_it_is_the_callers_own_or_the_list_before_a_watch(
        made in Call::any(),
        sent in Call::any(),
        selection in "all|all|only/cluster1|only/cluster1,cluster2",
        cluster in "cluster[12]",
    ) {
        let is_same = |made: &Option<String>, sent: &Option<String>| {
            made == sent || sent.as_ref().is_some_and(|sent| *made == Some(format!("{sent}@{cluster}")))
        };
        let is_permitted = (&made.group, &made.resource) == (&sent.group, &sent.resource)
            && is_same(&made.namespace, &sent.namespace)
            && is_same(&made.name, &sent.name)
            && (made.is_watch || !sent.is_watch || sent.name.is_some())
            && (selection == "all" || selection.contains(&cluster));
        let mut workers = Workers::new(2);
        let (_, ticket) = workers.open(0, &format!("/_fleet/{selection}{}", made.url()));
        let outcome = workers.inner(1, &ticket, &format!("/{cluster}{}", sent.url()));
        prop_assert_eq!(outcome.as_ref().err(), (!is_permitted).then_some(&403));
        if let Ok(headers) = outcome {
            prop_assert_eq!((texts(&headers, ":path"), texts(&headers, ROUTE)), (vec![sent.url()], vec!["inner".into()]));
            prop_assert!(texts(&headers, IDENTITY)[0].contains("alice") && !headers.has(TICKET));
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 64, ..seeded() })]

    /// Each step opens a request on a worker, or ends one.
    #[test]
    fn a_ticket_works_on_every_worker_just_while_its_request_is_open(steps in vec((0..3usize, any::<bool>()), 1..20)) {
        let (mut workers, mut open, mut ended, mut most) = (Workers::new(3), Vec::new(), Vec::new(), 0);
        for (worker, opens) in steps {
            if opens || open.is_empty() {
                open.push((worker, workers.open(worker, VERSION)));
            } else {
                let (owner, (stream, ticket)) = open.remove(worker % open.len());
                workers.engines[owner].on_done(stream);
                ended.push(ticket);
            }
            most = most.max(open.len());
            prop_assert!(open.iter().all(|(_, (_, ticket))| workers.works(worker, ticket)));
            prop_assert!(!ended.iter().any(|ticket| workers.works(worker, ticket)));
        }
        prop_assert!(workers.shared.keys() <= 2 * 3 * most);
    }

    #[test]
    fn a_changed_ticket_does_not_work(at: prop::sample::Index, letter in "[0-9a-f.]") {
        let mut workers = Workers::new(1);
        let (_, ticket) = workers.open(0, VERSION);
        workers.open(0, VERSION);
        let (mut changed, at) = (ticket.clone(), at.index(ticket.len()));
        changed.replace_range(at..=at, &letter);
        prop_assert!(workers.works(0, &ticket));
        prop_assert_eq!(workers.works(0, &changed), changed == ticket);
    }
}

#[test]
fn a_ticket_lasts_while_its_worker_runs_and_not_long_after_a_crash() {
    let mut workers = Workers::new(2);
    let (_, ticket) = workers.open(0, VERSION);
    workers.wait(3 * LEASE.as_secs(), &[0, 1]);
    assert!(workers.works(1, &ticket));
    workers.wait(LEASE.as_secs(), &[1]);
    assert!(!workers.works(1, &ticket));
    workers.wait(5, &[1]);
    assert_eq!(workers.gw.hub_servers.ended.len(), 1, "its inner stream is ended");
}

#[test]
fn the_slots_are_bounded_and_those_of_a_crashed_worker_come_back() {
    let mut workers = Workers::new(2);
    (0..SLOTS).for_each(|_| _ = workers.open(0, VERSION));
    assert_eq!(workers.send(1, request(VERSION, &[ALICE])).1.err(), Some(429));
    workers.wait(LEASE.as_secs(), &[1]);
    let (_, ticket) = workers.open(1, VERSION);
    // The first worker was only frozen. It must neither renew nor clear a slot that it has lost.
    workers.wait(1, &[0]);
    (1..=SLOTS).for_each(|stream| workers.engines[0].on_done(stream));
    assert!(workers.works(1, &ticket));
    assert_eq!(workers.shared.keys(), 2 * SLOTS as usize);
}

#[test]
fn an_inner_request_is_no_activity_of_its_user() {
    let mut workers = Workers::new(2);
    let (_, ticket) = workers.open(0, VERSION);
    workers.gw.hub_servers.active.clear();
    assert!(workers.works(1, &ticket));
    workers.wait(5, &[1]);
    assert!(workers.gw.hub_servers.active.is_empty());
    workers.wait(5, &[0]);
    assert!(workers.gw.hub_servers.active.contains(&json!("alice")));
}

#[test]
fn the_gate_is_decided_anew_for_each_inner_request_and_ends_its_stream() {
    let mut workers = Workers::of(Gateway::new().with_gate("connect spokes cluster1"), 1);
    let (_, ticket) = workers.open(0, VERSION);
    let mut code = |url| workers.inner(0, &ticket, url).err();
    assert_eq!(["/cluster1/api", "/cluster2/api", "/unknown/api"].map(&mut code), [None, Some(403), Some(403)]);
    assert_eq!(["/_fleet/gate/cluster1", "/_fleet/gate/cluster2"].map(code), [Some(200), Some(403)]);
    let reviewed =
        workers.gw.hub_servers.callouts.iter().filter_map(|(_, spec)| spec["resourceAttributes"]["name"].as_str());
    assert_eq!(Vec::from_iter(reviewed), ["", "cluster1", "cluster2", "unknown"]);
    workers.gw.hub_servers.allowed.clear();
    workers.wait(6, &[0]);
    assert_eq!(
        Vec::from_iter(workers.gw.hub_servers.ended.iter().map(|it| &*it.reason)),
        ["the gate no longer allows the caller"]
    );
}

#[test]
fn the_reviews_of_a_fan_out_leave_the_rate_limit_of_ordinary_requests_alone() {
    let mut gw = Gateway::new().with_gate("connect spokes cluster1");
    gw.hub.limits.reviews_per_second = 3;
    let mut workers = Workers::of(gw, 1);
    let (_, ticket) = workers.open(0, VERSION);
    let codes = ["a", "b", "c", "d"].map(|name| workers.inner(0, &ticket, &format!("/_fleet/gate/{name}")).err());
    assert_eq!(codes, [403, 403, 403, 429].map(Some));
    assert!(workers.send(0, alice()).1.is_ok());
}

#[test]
fn the_callers_digest_outlasts_a_renewed_token_and_follows_as() {
    let digest = |user: Value, more: &[(&str, &str)]| {
        let mut workers = Workers::of(Gateway::new().with_alice(user), 1);
        let headers = workers.send(0, request(VERSION, &[&[ALICE], more].concat())).1.unwrap();
        serde_json::from_str::<FleetCaller>(&texts(&headers, FLEET_CALLER)[0]).unwrap().digest
    };
    let alice =
        |id| json!({"username": "alice", "uid": "1", "extra": {"authentication.kubernetes.io/credential-id": [id]}});
    assert_eq!(digest(alice("old"), &[]), digest(alice("new"), &[]));
    assert_ne!(digest(alice("old"), &[]), digest(json!({"username": "alice", "uid": "2"}), &[]));
    assert_ne!(digest(alice("old"), &[]), digest(alice("old"), &[("impersonate-user", "bob")]));
}
