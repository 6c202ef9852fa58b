//! The servers that answer an engine's callouts.

use super::*;

/// Mocks an API server and the sidecar.
#[derive(Default)]
pub(super) struct MockServers {
    /// What the feed reports.
    pub(super) fleet: Fleet,
    pub(super) rules: BTreeMap<RuleKey, Rule>,
    pub(super) refusal: Option<String>,
    pub(super) is_feed_down: bool,
    pub(super) snapshots: Cell<u32>,
    pub(super) users: BTreeMap<String, Value>,
    /// `verb resource name` of each SubjectAccessReview that is allowed. `*` allows all.
    pub(super) allowed: Vec<String>,
    pub(super) is_down: bool,
    /// The API server does not publish its signing keys.
    pub(super) hides_jwks: bool,
    /// The `status.error` of a failed TokenReview.
    pub(super) status_error: Option<&'static str>,
    pub(super) has_revoked_certificates: bool,
    /// What other workers and replicas have reported: when each user last authenticated.
    pub(super) last_seen: BTreeMap<String, u64>,
    /// The users that the engine has reported as authenticated.
    pub(super) active: Vec<Value>,
    /// The streams that the engine has ended.
    pub(super) ended: Vec<Termination>,
    /// The path and body of each callout.
    pub(super) callouts: Vec<(String, Value)>,
}

impl MockServers {
    pub(super) fn respond(&mut self, callout: &Callout) -> (Option<u16>, Value) {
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
    pub(super) fn send_snapshot(&self, engine: &mut Engine, now: Duration) {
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
    pub(super) fn serve(&mut self, engine: &mut Engine, now: Duration) -> Vec<(u32, Decision)> {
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

    pub(super) fn decide(&mut self, engine: &mut Engine, request: Request, now: Duration) -> Decision {
        self.send_snapshot(engine, now);
        let immediate = engine.on_request(1, request, now);
        let later = self.serve(engine, now).pop().map(|(_, decision)| decision);
        immediate.or(later).expect("every request gets a decision")
    }

    pub(super) fn forward(&mut self, config: FilterConfig, request: Request) -> Result<Headers, u16> {
        let before = request.headers.clone();
        let decision = self.decide(&mut Engine::new(config), request, NOW);
        decision.outcome.map(|edits| edited(before, edits)).map_err(|local_reply| local_reply.code)
    }
}
