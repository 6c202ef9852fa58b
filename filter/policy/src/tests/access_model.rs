//! The decision on requests and open streams, beside a plain model that has no index and no cache.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, test_runner::TestRunner};
use spokegate_types::header_names::IDENTITY;

use super::{
    access::{Worker, change},
    *,
};

const USERS: [(&str, &[&str]); 3] = [("alice", &["dev", "ops"]), ("bob", &["dev"]), ("ops", &[])];
const SUBJECTS: [(&str, &str); 5] =
    [("users", "alice"), ("users", "bob"), ("users", "dev"), ("groups", "dev"), ("groups", "ops")];
const SELECTORS: [&str; 5] = ["all", "env=prod", "env!=prod", "env", "!env"];

#[derive(Clone, Debug)]
struct Policy {
    uid: u8,
    role: u8,
    subject: (&'static str, &'static str),
    selector: &'static str,
    is_standing: bool,
}

/// Times are seconds after `NOW`.
#[derive(Clone, Debug)]
struct Approved {
    policy: usize,
    uid: u8,
    role: u8,
    user: usize,
    clusters: [bool; 2],
    until: u64,
}

#[derive(Clone, Debug)]
struct Lock {
    subject: (&'static str, &'static str),
    selector: &'static str,
    until: Option<u64>,
}

#[derive(Clone, Debug)]
struct Spoke {
    env: Option<&'static str>,
    is_current: bool,
    /// The role that it has bound for every policy, or 0.
    role: u8,
}

#[derive(Clone, Debug)]
enum Change {
    Policy(usize, Option<Policy>),
    Request(usize, Option<Approved>),
    Lock(usize, Option<Lock>),
    Spoke(usize, Spoke),
}

#[derive(Default)]
struct Model {
    policies: [Option<Policy>; 2],
    requests: [Option<Approved>; 3],
    locks: [Option<Lock>; 2],
    spokes: [Option<Spoke>; 2],
}

/// A policy's number, UID and role.
type Held = BTreeSet<(usize, u8, u8)>;

impl Model {
    /// `None` if the user is locked.
    fn decide(&self, user: usize, cluster: usize, now: u64) -> Option<Held> {
        let (spoke, (name, groups)) = (self.spokes[cluster].as_ref().unwrap(), USERS[user]);
        let names = |(kind, subject)| if kind == "users" { subject == name } else { groups.contains(&subject) };
        let selects = |selector| match selector {
            "env=prod" => spoke.env == Some("prod"),
            "env!=prod" => spoke.env != Some("prod"),
            "env" => spoke.env.is_some(),
            "!env" => spoke.env.is_none(),
            _ => true,
        };
        let mut locks = self.locks.iter().flatten();
        if locks.any(|lock| names(lock.subject) && selects(lock.selector) && lock.until.is_none_or(|end| now < end)) {
            return None;
        }
        let holds = |(number, policy): (usize, &Option<Policy>)| {
            let &Policy { uid, role, subject, selector, is_standing } = policy.as_ref()?;
            let mut requests = self.requests.iter().flatten().filter(|it| it.clusters[cluster] && now < it.until);
            let is_lent = requests.any(|it| (it.policy, it.uid, it.role, it.user) == (number, uid, role, user));
            (names(subject) && selects(selector) && spoke.is_current && spoke.role == role && (is_standing || is_lent))
                .then_some((number, uid, role))
        };
        Some(self.policies.iter().enumerate().filter_map(holds).collect())
    }

    /// Returns the page of the feed.
    fn apply(&mut self, step: Change) -> Value {
        let binding = |number: usize, uid: u8, role: u8| (role > 0).then(|| format!("{number}/{uid}/{role}"));
        let subjects = |(kind, name): (&str, &str)| json!({kind: [name]});
        let selector = |text: &str| match text {
            "all" => json!([]),
            _ => {
                json!([{"key": "env", "values": text.contains('=').then_some(["prod"]), "isNegated": text.contains('!')}])
            }
        };
        let rule = |kind: &str, number: usize, rule| json!({"rules": [change(kind, &format!("{kind}{number}"), rule)]});
        match step {
            Change::Policy(number, policy) => {
                self.policies[number].clone_from(&policy);
                let encode = |it: Policy| {
                    json!({
                        "uid": it.uid.to_string(), "subjects": subjects(it.subject), "clusters": selector(it.selector),
                        "binding": binding(number, it.uid, it.role), "isStanding": it.is_standing,
                    })
                };
                rule("policy", number, policy.map(encode))
            }
            Change::Request(number, request) => {
                self.requests[number].clone_from(&request);
                let encode = |it: Approved| {
                    let clusters = Vec::from_iter((0..2).filter(|at| it.clusters[*at]).map(|at| format!("c{at}")));
                    json!({
                        "policy": format!("policy{}", it.policy), "policyUid": it.uid.to_string(), "reason": "",
                        "binding": binding(it.policy, it.uid, it.role), "user": USERS[it.user].0, "clusters": clusters,
                        "until": NOW.as_secs() + it.until,
                    })
                };
                rule("request", number, request.map(encode))
            }
            Change::Lock(number, lock) => {
                self.locks[number].clone_from(&lock);
                let encode = |it: Lock| {
                    let until = it.until.map(|until| NOW.as_secs() + until);
                    json!({"subjects": subjects(it.subject), "clusters": selector(it.selector), "until": until, "message": ""})
                };
                rule("lock", number, lock.map(encode))
            }
            Change::Spoke(number, spoke) => {
                let Spoke { env, is_current, role } = *self.spokes[number].insert(spoke);
                json!({"spokes": {format!("c{number}"): {
                    "serverName": "agent.test",
                    "labels": BTreeMap::from_iter(env.map(|env| ("env", env))),
                    "capabilities": Vec::from_iter(is_current.then_some("accessGroups")),
                    "bindings": Vec::from_iter((0..4).filter_map(|at| binding(at / 2, at as u8 % 2, role))),
                    "boundPolicies": if role > 0 { vec!["policy0", "policy1"] } else { vec![] },
                }}})
            }
        }
    }
}

/// Most UIDs and roles are equal, so that most requests fit their policy.
fn changes() -> (impl Strategy<Value = Spoke>, impl Strategy<Value = Change>) {
    let (uid, role) = (|| prop_oneof![7 => Just(0u8), 1 => Just(1)], || prop_oneof![6 => Just(1u8), 2 => 0..3u8]);
    let (subject, selector) = (|| prop::sample::select(&SUBJECTS[..]), || prop::sample::select(&SELECTORS[..]));
    let spoke = || {
        (prop::sample::select(vec![None, Some("prod"), Some("lab")]), prop::bool::weighted(0.9), role())
            .prop_map(|(env, is_current, role)| Spoke { env, is_current, role })
    };
    let policy = (uid(), role(), subject(), selector(), prop::bool::weighted(0.3))
        .prop_map(|(uid, role, subject, selector, is_standing)| Policy { uid, role, subject, selector, is_standing });
    let request = (0..2usize, uid(), role(), 0..2usize, prop::array::uniform2(prop::bool::weighted(0.8)), 0..60u64)
        .prop_map(|(policy, uid, role, user, clusters, until)| Approved { policy, uid, role, user, clusters, until });
    let lock = (subject(), selector(), prop::option::of(0..50u64)).prop_map(|(subject, selector, until)| Lock {
        subject,
        selector,
        until,
    });
    let any = prop_oneof![
        3 => (0..2usize, prop::option::weighted(0.9, policy)).prop_map(|(at, it)| Change::Policy(at, it)),
        4 => (0..3usize, prop::option::weighted(0.9, request)).prop_map(|(at, it)| Change::Request(at, it)),
        2 => (0..2usize, prop::option::of(lock)).prop_map(|(at, it)| Change::Lock(at, it)),
        1 => (0..2usize, spoke()).prop_map(|(at, it)| Change::Spoke(at, it)),
    ];
    (spoke(), any)
}

#[test]
fn requests_checks_and_open_streams_follow_the_model() {
    let counts = std::cell::RefCell::new(BTreeMap::<&str, usize>::new());
    let count = |what, is_so: bool| *counts.borrow_mut().entry(what).or_default() += usize::from(is_so);
    let (spoke, step) = changes();
    let run = |(spokes, steps, has_gate): (Vec<Spoke>, Vec<Change>, bool)| {
        let mut gw = if has_gate { Gateway::new().with_gate("nothing") } else { Gateway::new() };
        for (name, groups) in USERS {
            gw.hub_servers.users.insert(name.into(), json!({"username": name, "groups": groups}));
        }
        let (mut worker, mut model, mut open) = (Worker::new(gw), Model::default(), BTreeMap::new());
        spokes.into_iter().enumerate().for_each(|(at, spoke)| worker.feed(model.apply(Change::Spoke(at, spoke))));
        for step in steps {
            worker.feed(model.apply(step));
            // A Lock may end within the wait, and a request too.
            let times = [0, 2].map(|later| (worker.now - NOW).as_secs() + later);
            let lasts = |(user, cluster, held): &(usize, usize, Held)| {
                times.iter().all(|now| model.decide(*user, *cluster, *now).is_some_and(|now| now.is_superset(held)))
            };
            let expected: BTreeSet<u32> = open.extract_if(.., |_, stream| !lasts(stream)).map(|(id, _)| id).collect();
            count("ended", !expected.is_empty());
            count("spared", !expected.is_empty() && !open.is_empty());
            prop_assert_eq!(BTreeSet::from_iter(worker.wait(2)), expected);

            for (user, cluster) in (0..3).flat_map(|user| [(user, 0), (user, 1)]) {
                let (expected, token) = (model.decide(user, cluster, times[1]), bearer(USERS[user].0));
                let policies = Vec::from_iter(expected.iter().flatten().map(|(number, ..)| format!("policy{number}")));
                let (code, body) =
                    worker.send(request(&format!("/_fleet/access/check?cluster=c{cluster}"), &token)).err().unwrap();
                let check: Value = serde_json::from_str(&body).unwrap();
                let granted = check["policies"].as_array().into_iter().flatten().filter(|it| it["granted"] == true);
                prop_assert_eq!(json!(Vec::from_iter(granted.map(|it| &it["name"]))), json!(policies));
                prop_assert_eq!(code == 200 && check["locks"] == json!([]), expected.is_some());

                let sent = worker.send(request(&format!("/c{cluster}/api"), &token));
                count("locked", expected.is_none());
                let Some(held) = expected.filter(|held| !has_gate || !held.is_empty()) else {
                    prop_assert_eq!(sent.err().map(|(code, _)| code), Some(403));
                    continue;
                };
                let identity: Value = serde_json::from_str(&texts(&sent.unwrap(), IDENTITY)[0]).unwrap();
                prop_assert_eq!(&identity["access"], &json!(Some(policies).filter(|it| !it.is_empty())));
                count("granted", !held.is_empty());
                count("requested", identity["requests"].is_array());
                open.insert(worker.streams, (user, cluster, held));
            }
            // So that each has joined its group, and is ended at the next sweep.
            let now = times[1] + 1;
            let has_ended = |_: &u32, (user, cluster, held): &mut (usize, usize, Held)| {
                !model.decide(*user, *cluster, now).is_some_and(|now| now.is_superset(held))
            };
            let expected: BTreeSet<u32> = open.extract_if(.., has_ended).map(|(id, _)| id).collect();
            prop_assert_eq!(BTreeSet::from_iter(worker.wait(1)), expected);
        }
        Ok(())
    };
    TestRunner::new(Config { cases: 60, ..seeded() })
        .run(&(vec(spoke, 2), vec(step, 10..20), any::<bool>()), run)
        .unwrap();
    assert!(counts.borrow().values().all(|count| *count >= 20), "{counts:?}");
}
