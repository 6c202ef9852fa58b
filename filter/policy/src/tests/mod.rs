//! The policy as a whole: a request goes through both engines, and mock servers answer their callouts.

mod access;
mod access_groups;
mod access_model;
mod audit;
mod audit_api;
mod cache;
mod credentials;
mod fairness;
mod feed;
mod fleet_urls;
mod identity;
mod oidc;
mod pass_through;
mod recording;
mod responses;
mod services;
mod streams;
mod tickets;
mod trailers;
mod urls;

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use proptest::test_runner::{Config, RngSeed, TestCaseError};
use serde_json::{Value, json};
use spokegate_types::{
    access::{Rule, RuleKey},
    config::{AgentConfig, Capability, FilterConfig, HubConfig, PassThrough, PassThroughRoute, SpokeRoute},
    upstreams,
};

use crate::{
    callout::{Callout, CalloutResponse},
    engine::{ACTIONS_PER_TICK, Action, Decision, Engine, FEED_KEY, Termination},
    headers::{Edit, Edits, Headers},
    hub::Fleet,
    request::Request,
};

const NOW: Duration = Duration::from_secs(1_800_000_000);
const API: &str = "/cluster1/api";
const ALICE: (&str, &str) = ("authorization", "Bearer hub-secret");
/// Where `edited` puts the filter state that picks the route. No header can have this name.
const ROUTE: &str = "(route)";
const ALPN: &str = "(alpn)";

pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, max_global_rejects: 8_000, ..Config::default() }
}

/// A refused case does not count towards a property's `cases`, so the test fails if too few are accepted.
fn accepted<T, E>(outcome: Result<T, E>) -> Result<T, TestCaseError> {
    outcome.map_err(|_| TestCaseError::reject("it is refused"))
}

fn jwt(key_id: &str, claims: Value) -> String {
    let part = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    format!("{}.{}.c2lnbmF0dXJl", part(json!({"alg": "RS256", "kid": key_id})), part(claims))
}

fn service_account(key_id: &str) -> String {
    jwt(key_id, json!({"sub": "system:serviceaccount:ci:deployer", "kubernetes.io": {}}))
}

fn bearer(token: &str) -> [(&'static str, String); 1] {
    [("authorization", format!("Bearer {token}"))]
}

fn merged(mut object: Value, fields: &Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

fn alice() -> Request {
    request(API, &[ALICE])
}

fn headers<V: AsRef<[u8]>>(pairs: &[(&str, V)]) -> Headers {
    pairs.iter().map(|(name, value)| (*name, value)).collect()
}

fn request<V: AsRef<[u8]>>(url: &str, more: &[(&str, V)]) -> Request {
    let mut all = headers(more);
    for (name, value) in [(":method", "GET"), (":authority", "gateway:443"), (":path", url)] {
        if !all.has(name) {
            all.push(name, value);
        }
    }
    Request { headers: all, ..Request::default() }
}

fn edited(mut headers: Headers, edits: Edits) -> Headers {
    for edit in edits.0 {
        match edit {
            Edit::Remove(name) => headers.remove(&name),
            Edit::Replace(name, value) => {
                headers.remove(name);
                headers.push(name, value.as_bytes());
            }
            Edit::Add(name, value) => headers.push(&name, value.as_bytes()),
            Edit::AddAll(all) => all.iter().for_each(|(name, value)| headers.push(name, value)),
            Edit::Alpn(protocols) => headers.push(ALPN, protocols),
            Edit::Route(to) => headers.push(ROUTE, to),
        }
    }
    headers
}

fn texts(headers: &Headers, name: &str) -> Vec<String> {
    headers.all(name).map(|value| String::from_utf8_lossy(value).into()).collect()
}

/// Mocks an API server and the sidecar.
#[derive(Default)]
struct MockServers {
    /// What the feed reports.
    fleet: Fleet,
    rules: BTreeMap<RuleKey, Rule>,
    refusal: Option<String>,
    is_feed_down: bool,
    snapshots: Cell<u32>,
    users: BTreeMap<String, Value>,
    /// `verb resource name` of each SubjectAccessReview that is allowed. `*` allows all.
    allowed: Vec<String>,
    is_down: bool,
    /// The API server does not publish its signing keys.
    hides_jwks: bool,
    /// The `status.error` of a failed TokenReview.
    status_error: Option<&'static str>,
    has_revoked_certificates: bool,
    /// What other workers and replicas have reported: when each user last authenticated.
    last_seen: BTreeMap<String, u64>,
    /// The users that the engine has reported as authenticated.
    active: Vec<Value>,
    /// The streams that the engine has ended.
    ended: Vec<Termination>,
    /// The path and body of each callout.
    callouts: Vec<(String, Value)>,
}

impl MockServers {
    fn respond(&mut self, callout: &Callout) -> (Option<u16>, Value) {
        let header = |name| callout.headers.iter().find(|(key, _)| *key == name).map(|(_, value)| value.clone());
        let path = header(":path").unwrap();
        let body: Value = serde_json::from_str(callout.body.as_deref().unwrap_or_default()).unwrap_or_default();
        let spec = body["spec"].clone();
        if path == "/activity" {
            self.active.extend(body["authenticated"].as_array().unwrap().iter().cloned());
            return (Some(200), json!(self.last_seen));
        }
        if path == "/streams" {
            return (Some(200), json!({"worker": 1}));
        }
        self.callouts.push((path.clone(), spec.clone()));
        let (status, body) = match path.split('?').next().unwrap().rsplit('/').next().unwrap() {
            _ if self.is_down => return (None, Value::Null),
            "tokenreviews" => {
                // A user may name the one audience of their token. Null is the API server's own.
                let fits = |user: &&Value| user.get("audience").is_none_or(|own| *own == spec["audiences"][0]);
                let status = match self.users.get(spec["token"].as_str().unwrap()).filter(fits) {
                    Some(user) => json!({"authenticated": true, "user": user, "audiences": spec["audiences"]}),
                    None => json!({"user": {}, "error": self.status_error.unwrap_or("invalid bearer token")}),
                };
                (201, json!({"status": status}))
            }
            "subjectaccessreviews" => {
                let what = ["verb", "resource", "name"].map(|key| spec["resourceAttributes"][key].as_str().unwrap());
                (201, json!({"status": {"allowed": self.allowed.iter().any(|a| a == "*" || *a == what.join(" "))}}))
            }
            "token" => {
                let head = BASE64_URL_SAFE_NO_PAD.decode(callout.body.as_deref().unwrap().split('.').next().unwrap());
                let head: Value = serde_json::from_slice(&head.unwrap()).unwrap();
                // cluster1 has a key of its own, and reports the hub's too.
                let is_its_own =
                    path == "/clusters/cluster1/token" && (head["kid"] == "their-key" || head["kid"] == "hub-key");
                (if is_its_own { 204 } else { 403 }, Value::Null)
            }
            "jwks" if self.hides_jwks => (404, Value::Null),
            "certificate" if self.has_revoked_certificates => {
                (403, json!({"reason": "it is revoked", "subject": "CN=carol"}))
            }
            "jwks" => (200, json!({"keys": [{"kid": "hub-key"}]})),
            "certificate" => {
                (200, json!({"user": "carol", "groups": [], "extra": {}, "ca": "ab12", "notAfter": NOW.as_secs() + 5}))
            }
            "refresh" => (204, Value::Null),
            _ => (if callout.body.as_deref().unwrap().ends_with(".c2lnbmF0dXJl") { 204 } else { 403 }, Value::Null),
        };
        (Some(status), body)
    }

    /// Has a hub's engine poll its feed at `now`, and answers.
    fn send_snapshot(&self, engine: &mut Engine, now: Duration) {
        if engine.is_agent() {
            return;
        }
        let seed = self.snapshots.replace(self.snapshots.get() + 1).to_string();
        let Fleet { spokes, services, .. } = self.fleet.clone();
        let rules = Vec::from_iter(&self.rules);
        let update = json!({"cursor": "1", "reset": true, "spokes": spokes, "rules": rules, "services": services, "refusal": self.refusal, "seed": seed});
        engine.retry(FEED_KEY);
        engine.tick(now);
        assert!(matches!(engine.next_action(now), Some(Action::Dispatch(FEED_KEY, _))));
        let status = (!self.is_feed_down).then_some(200);
        engine.on_callout_response(FEED_KEY, &CalloutResponse { status, body: update.to_string().as_bytes() });
    }

    /// Ticks, and answers callouts, until the engine is idle. Returns the decisions on paused streams.
    fn serve(&mut self, engine: &mut Engine, now: Duration) -> Vec<(u32, Decision)> {
        let mut decisions = Vec::new();
        self.send_snapshot(engine, now);
        loop {
            engine.tick(now);
            let mut actions = 0;
            while let Some(action) = engine.next_action(now) {
                actions += 1;
                match action {
                    // A long poll, which the next snapshot answers.
                    Action::Dispatch(_, Callout { upstream: upstreams::FEED, .. }) => {}
                    Action::Dispatch(key, callout) => {
                        let (status, body) = self.respond(&callout);
                        engine.on_callout_response(key, &CalloutResponse { status, body: body.to_string().as_bytes() });
                    }
                    Action::Resume(stream, decision) => decisions.push((stream, decision)),
                    Action::Terminate(termination) => self.ended.push(termination),
                }
            }
            assert!(actions <= ACTIONS_PER_TICK, "{actions} actions in one tick");
            if engine.tick_period() != Some(Duration::from_millis(1)) {
                return decisions;
            }
        }
    }

    fn decide(&mut self, engine: &mut Engine, request: Request, now: Duration) -> Decision {
        self.send_snapshot(engine, now);
        let immediate = engine.on_request(1, request, now);
        let later = self.serve(engine, now).pop().map(|(_, decision)| decision);
        immediate.or(later).expect("every request gets a decision")
    }

    fn forward(&mut self, config: FilterConfig, request: Request) -> Result<Headers, u16> {
        let before = request.headers.clone();
        let decision = self.decide(&mut Engine::new(config), request, NOW);
        decision.outcome.map(|edits| edited(before, edits)).map_err(|local_reply| local_reply.code)
    }
}

/// A hub that knows alice, and the agent of `cluster1`.
struct Gateway {
    hub: HubConfig,
    hub_servers: MockServers,
    agent: AgentConfig,
    agent_servers: MockServers,
}

impl Gateway {
    fn new() -> Self {
        let capabilities = [Capability::BuiltInNames].into();
        let route = SpokeRoute { server_name: Some("agent.test".into()), capabilities, ..SpokeRoute::default() };
        let hub = HubConfig {
            impersonation: true,
            service_proxy: true,
            audit: true,
            cache_seconds: 10,
            expired_stream_grace_seconds: 100,
            ..HubConfig::default()
        };
        let agent = AgentConfig { cluster: "cluster1".into(), impersonation: true, ..AgentConfig::default() };
        let fleet = Fleet { spokes: [("cluster1".parse().unwrap(), route)].into(), ..Fleet::default() };
        let gw = Self {
            hub,
            hub_servers: MockServers { fleet, ..MockServers::default() },
            agent,
            agent_servers: MockServers::default(),
        };
        gw.with_alice(json!({"username": "alice", "groups": ["dev", "system:authenticated"]}))
    }

    fn with_alice(mut self, user: Value) -> Self {
        self.hub_servers.users.insert("hub-secret".into(), user);
        self
    }

    /// Sets the agent's `passThrough`, as also reported to the hub.
    fn with_pass_through(mut self, value: Value) -> Self {
        let allowed: PassThrough = serde_json::from_value(value).unwrap();
        self.agent.pass_through = allowed.clone();
        self.spoke().pass_through = Some(PassThroughRoute { allowed, keys_digest: "digest".into() }.into());
        self
    }

    fn with_pass_through_all(self) -> Self {
        self.with_pass_through(json!({"all": true}))
    }

    fn with_gate(mut self, allowed: &str) -> Self {
        (self.hub.gate, self.hub_servers.allowed) = (true, vec![allowed.into()]);
        self
    }

    fn spoke(&mut self) -> &mut SpokeRoute {
        self.hub_servers.fleet.spokes.get_mut("cluster1").unwrap()
    }

    fn hub_engine(&self) -> Engine {
        let mut engine = Engine::new(FilterConfig::Hub(self.hub.clone()));
        self.hub_servers.send_snapshot(&mut engine, NOW);
        engine
    }

    /// The headers that the hub forwards, or the status code of its denial.
    fn through_hub(&mut self, request: Request) -> Result<Headers, u16> {
        self.hub_servers.forward(FilterConfig::Hub(self.hub.clone()), request)
    }

    /// The headers that the agent forwards, or the status code of a denial.
    fn call<V: AsRef<[u8]>>(&mut self, url: &str, more: &[(&str, V)]) -> Result<Headers, u16> {
        let mut headers = self.through_hub(request(url, more))?;
        assert_eq!(texts(&headers, ROUTE), ["agent"]);
        headers.remove(ROUTE);
        self.agent_servers.forward(FilterConfig::Agent(self.agent.clone()), Request { headers, ..Request::default() })
    }

    fn code(&mut self, url: &str, more: &[(&str, &str)]) -> u16 {
        self.call(url, more).err().unwrap_or(200)
    }

    fn token_code(&mut self, token: &str) -> u16 {
        self.call(API, &bearer(token)).err().unwrap_or(200)
    }
}
