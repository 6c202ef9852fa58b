//! Policies, requests and Locks on one worker of the hub. `access_model` has the decision itself.

use spokegate_types::{
    access::{AccessCaller, CALLER_HEADER},
    config::FleetApiConfig,
    header_names::{IDENTITY, TICKET},
};

use super::*;

const REASON: &str = "a \"b\"\n\u{9b}\u{202e}";

/// A worker that gets deltas, and its clock.
pub(super) struct Worker {
    pub gw: Gateway,
    engine: Engine,
    pub now: Duration,
    pub streams: u32,
}

impl Worker {
    pub fn new(mut gw: Gateway) -> Self {
        gw.spoke().capabilities.insert(Capability::AccessGroups);
        gw.hub.fleet_api = Some(FleetApiConfig { login: "{}".into(), requests_per_caller: 100 });
        gw.hub.client_trust = Some("digest".into());
        let mut worker = Self { engine: gw.hub_engine(), gw, now: NOW, streams: 0 };
        worker.feed(json!({"seed": "1"}));
        worker
    }

    fn run(&mut self) -> Option<Decision> {
        let mut resumed = None;
        loop {
            self.engine.tick(self.now);
            while let Some(action) = self.engine.next_action(self.now) {
                match action {
                    Action::Dispatch(FEED_KEY, _) => {}
                    // It stays in flight.
                    Action::Dispatch(..) if self.gw.hub_servers.is_down => {}
                    Action::Dispatch(key, callout) => {
                        let (status, body) = self.gw.hub_servers.respond(&callout);
                        self.engine
                            .on_callout_response(key, &CalloutResponse { status, body: body.to_string().as_bytes() });
                    }
                    Action::Resume(_, decision) => resumed = Some(decision),
                    Action::Terminate(termination) => {
                        self.engine.on_done(termination.stream);
                        self.gw.hub_servers.ended.push(termination);
                    }
                }
            }
            if self.engine.tick_period() != Some(Duration::from_millis(1)) {
                return resumed;
            }
        }
    }

    /// Answers the poll with one page.
    pub fn feed(&mut self, page: Value) {
        self.run();
        let body = merged(json!({"cursor": "2"}), &page).to_string();
        self.engine.on_callout_response(FEED_KEY, &CalloutResponse { status: Some(200), body: body.as_bytes() });
    }

    /// Lets time pass, and returns the streams that were ended meanwhile.
    pub fn wait(&mut self, seconds: u64) -> Vec<u32> {
        for _ in 0..seconds * 2 {
            self.now += Duration::from_millis(500);
            self.feed(json!({}));
        }
        self.gw.hub_servers.ended.drain(..).map(|termination| termination.stream).collect()
    }

    fn decide(&mut self, sent: Request) -> Decision {
        self.streams += 1;
        self.engine.on_request(self.streams, sent, self.now).or_else(|| self.run()).unwrap()
    }

    /// The forwarded headers, or the code and the body of the filter's own reply. The stream stays open.
    pub fn send(&mut self, sent: Request) -> Result<Headers, (u16, String)> {
        let before = sent.headers.clone();
        self.decide(sent).outcome.map(|edits| edited(before, edits)).map_err(|reply| (reply.code, reply.body))
    }

    fn code(&mut self, url: &str, more: &[(&str, &str)]) -> u16 {
        self.send(request(url, more)).err().map_or(0, |(code, _)| code)
    }

    fn set(&mut self, kind: &str, name: &str, rule: Value) {
        self.feed(json!({"rules": [change(kind, name, Some(rule))]}));
    }
}

pub(super) fn change(kind: &str, name: &str, rule: Option<Value>) -> Value {
    json!([{"kind": kind, "name": name}, rule.map(|rule| json!({kind: rule}))])
}

fn policy(is_standing: bool) -> Value {
    json!({"uid": "1", "subjects": {"groups": ["dev"]}, "clusters": [], "isStanding": is_standing})
}

fn approved(seconds: u64) -> Value {
    let until = NOW.as_secs() + seconds;
    json!({"policy": "p", "policyUid": "1", "user": "alice", "clusters": ["cluster1"], "until": until, "reason": REASON})
}

fn lock(subjects: Value) -> Value {
    json!({"subjects": subjects, "clusters": [], "message": "left\u{1b}[2J"})
}

fn is_env(value: &str, is_negated: bool) -> Value {
    json!([{"key": "env", "values": [value], "isNegated": is_negated}])
}

#[test]
fn no_caller_brings_a_reserved_group_along() {
    for (group, code) in [("spokegate:access:p", 403), ("spokegate:", 403), ("spokegate-access", 200)] {
        let mut gw = Gateway::new().with_alice(json!({"username": "alice", "groups": [group]}));
        assert_eq!(gw.through_hub(alice()).err().unwrap_or(200), code, "{group}");
        let asked = request(API, &[ALICE, ("impersonate-user", "bob"), ("impersonate-group", group)]);
        assert_eq!(Gateway::new().through_hub(asked).err().unwrap_or(200), code, "{group}");
    }
}

#[test]
fn a_selector_is_never_applied_without_the_labels_that_it_needs() {
    let mut worker = Worker::new(Gateway::new());
    let has_group = |worker: &mut Worker| texts(&worker.send(alice()).unwrap(), IDENTITY)[0].contains("\"access\"");
    let without_labels = json!(worker.gw.spoke());
    let with_labels = merged(without_labels.clone(), &json!({"labels": {"env": "prod"}}));
    let but_prod = merged(policy(true), &json!({"clusters": is_env("prod", true)}));
    for page in [
        json!({"rules": [change("policy", "p", Some(but_prod.clone()))], "partial": true}),
        json!({"spokes": {"cluster1": with_labels}}),
        json!({"spokes": {"cluster1": without_labels}, "partial": true}),
        json!({"rules": [change("policy", "p", None)]}),
    ] {
        worker.feed(page);
        assert!(!has_group(&mut worker));
    }
    worker.set("policy", "p", but_prod);
    assert!(has_group(&mut worker));
}

#[test]
fn a_lock_and_the_end_of_a_request_cut_streams_while_their_token_review_hangs() {
    let mut worker = Worker::new(Gateway::new());
    worker.send(alice()).unwrap();
    worker.set("policy", "p", policy(false));
    worker.set("request", "r", approved(8));
    worker.send(alice()).unwrap();
    worker.gw.hub_servers.is_down = true;
    assert_eq!([worker.wait(7), worker.wait(1)], [vec![], vec![2]]);
    worker.set("lock", "l", lock(json!({"users": ["alice"]})));
    assert_eq!(worker.wait(1), [1]);
}

#[test]
fn a_stream_ends_once_a_token_review_shows_a_locked_group_or_a_lost_one() {
    for (groups, ended) in
        [(json!(["dev", "locked"]), vec![1, 2]), (json!([]), vec![1, 2]), (json!(["dev", "a"]), vec![])]
    {
        let mut worker = Worker::new(Gateway::new());
        worker.set("policy", "p", policy(true));
        worker.set("lock", "l", lock(json!({"groups": ["locked"]})));
        worker.send(alice()).unwrap();
        worker.send(request("/_fleet/all/api/v1/pods?watch=1", &[ALICE])).unwrap();
        assert_eq!(worker.wait(10), [0; 0]);
        worker.gw.hub_servers.users.insert("hub-secret".into(), json!({"username": "alice", "groups": groups}));
        let mut seen = worker.wait(5);
        seen.sort();
        assert_eq!(seen, ended);
    }
}

#[test]
fn a_lock_applies_to_the_names_of_a_verified_token_that_passes_through() {
    for (subjects, is_locked) in [
        (json!({"users": ["system:serviceaccount:ci:deployer"]}), true),
        (json!({"groups": ["system:serviceaccounts:ci"]}), true),
        (json!({"groups": ["system:serviceaccounts"]}), true),
        (json!({"users": ["system:serviceaccount:ci:other"], "groups": ["ci"]}), false),
    ] {
        let mut worker = Worker::new(Gateway::new().with_pass_through_all());
        let sent = || request(API, &bearer(&service_account("their-key")));
        worker.send(sent()).unwrap();
        worker.set("lock", "l", lock(subjects));
        assert_eq!((worker.wait(2) == [1], worker.send(sent()).is_err()), (is_locked, is_locked));
    }
}

#[test]
fn a_403_names_the_command_and_a_granted_request_is_audited() {
    const COMMAND: &str = "spokegate access request p --cluster cluster1";
    let warning = |worker: &mut Worker| {
        let edits = worker.engine.on_response(worker.streams, || headers(&[(":status", "403")]), String::new);
        texts(&edited(Headers::default(), edits.unwrap().ok().unwrap()), "warning").concat()
    };
    let mut worker = Worker::new(Gateway::new());
    worker.set("policy", "p", policy(false));
    worker.send(alice()).unwrap();
    assert!(warning(&mut worker).contains(COMMAND));

    let mut worker = Worker::new(Gateway::new().with_gate("nothing"));
    worker.set("policy", "p", policy(false));
    assert!(worker.send(alice()).err().unwrap().1.contains(COMMAND));
    worker.set("request", "r", approved(60));
    let fields = worker.decide(alice()).audit.unwrap();
    assert!(fields.is_ascii(), "{fields}");
    let record: Value = serde_json::from_str(&format!("{{{fields}\"end\":1}}")).unwrap();
    assert_eq!(record["accessRequests"], json!([{"name": "r", "reason": REASON}]));
    assert_eq!((&record["accessPolicies"], warning(&mut worker)), (&json!(["p"]), String::new()));
    assert_eq!(worker.wait(10), [0; 0], "the policy counts as connect for the open stream too");
}

#[test]
fn the_sidecar_gets_the_caller_and_their_authority_and_no_credential() {
    let mut worker = Worker::new(Gateway::new());
    let (url, forged) = ("/_fleet/access/requests", (CALLER_HEADER, "{\"username\":\"lead\"}"));
    let certificate = request(url, &[("x-forwarded-client-cert", "Hash=ab;Chain=\"pem\""), forged]);
    let reviewed = [("robot", "system:serviceaccount:a:b"), ("https://idp.test", "dana")].map(|(issuer, user)| {
        let token = jwt("hub-key", json!({"iss": issuer}));
        worker.gw.hub_servers.users.insert(token.clone(), json!({"username": user}));
        bearer(&token)
    });
    for (sent, user, authority) in [
        (request(url, &reviewed[0]), "system:serviceaccount:a:b", "tokenReview:serviceAccount"),
        (request(url, &reviewed[1]), "dana", "tokenReview:iss:https://idp.test"),
        (request(url, &[ALICE, forged, ("cookie", "hub-secret")]), "alice", "tokenReview"),
        (Request { has_certificate: true, ..certificate }, "carol", "ca:ab12"),
    ] {
        let headers = worker.send(sent).unwrap();
        let caller: AccessCaller = serde_json::from_str(&texts(&headers, CALLER_HEADER).concat()).unwrap();
        assert_eq!((&*caller.username, &*caller.authority, headers.text(ROUTE)), (user, authority, Some("access")));
        assert!(!headers.has(TICKET) && !headers.has("authorization") && !headers.has("cookie"));
    }

    let post = [ALICE, (":method", "POST"), ("content-type", "application/json; charset=utf-8")];
    assert_eq!([worker.code(url, &post), worker.code(url, &post[..2]), worker.code(url, &post[1..])], [0, 415, 401]);
    assert_eq!(worker.code(url, &[ALICE, ("impersonate-user", "lead")]), 403);
    assert_eq!(worker.code(url, &[ALICE, (":method", "DELETE")]), 405);
    for rest in ["", "../all", "a//b", "a/%2e", "check/"] {
        assert_eq!(worker.code(&format!("/_fleet/access/{rest}"), &[ALICE]), 400, "{rest}");
    }
    worker.set("lock", "l", merged(lock(json!({"groups": ["dev"]})), &json!({"clusters": is_env("prod", false)})));
    assert_eq!(
        ["approve", "deny", "revoke"].map(|action| worker.code(&format!("{url}/r/{action}"), &post)),
        [403, 0, 0]
    );
    worker.set("lock", "l", lock(json!({"groups": ["dev"]})));
    let (code, body) = worker.send(request(url, &[ALICE])).err().unwrap();
    assert!(code == 403 && body.contains("left [2J"), "{body}");
}
