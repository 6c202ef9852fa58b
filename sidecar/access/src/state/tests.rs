use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use proptest::{prelude::*, sample::subsequence, test_runner::TestRunner};
use spokegate_api::{
    access::{AccessRequestSpec, AccessRequestStatus, NewRequest, RequestState::*},
    fixtures::{day, seeded},
};
use spokegate_types::{
    access::{AccessCaller, PolicyRule, Selector, Subjects},
    names::ClusterName,
};

use super::{open::PENDING_LIFETIME, *};

const HOUR: Duration = Duration::from_secs(3600);
const ROBOT: &str = "system:serviceaccount:ci:robot";
const USERS: [&str; 5] = ["alice", "bob", "carol", "dave", ROBOT];

fn caller(user: &str, groups: &[&str], authority: &str) -> AccessCaller {
    let groups = groups.iter().map(|&group| group.into()).collect();
    AccessCaller { username: user.into(), groups, authority: authority.into(), ..AccessCaller::default() }
}

fn policy(approvals: u8) -> Policy {
    let group = |name: &str| Subjects { groups: [name.into()].into(), ..Subjects::default() };
    let (uid, clusters) = ("first".to_owned(), Selector::default());
    let rule = PolicyRule { uid: uid.clone(), subjects: group("ops"), clusters, binding: None, is_standing: false };
    let terms = Some(Terms { max_duration: 4 * HOUR, approvals, approvers: group("leads") });
    let (name, rule) = ("prod".into(), Some(rule));
    Policy { name, uid, generation: 1, binding: None, binding_since: 1, role: None, rule, terms }
}

fn clusters(names: &[&str]) -> BTreeSet<ClusterName> {
    names.iter().map(|name| name.parse().unwrap()).collect()
}

fn asked() -> NewRequest {
    NewRequest { policy: "prod".into(), clusters: Vec::new(), duration: Some("2h".into()), reason: "INC-42".into() }
}

fn opened(asked: &NewRequest, policy: &Policy) -> Result<(AccessRequestSpec, AccessRequestStatus), Refusal> {
    let alice = AccessCaller { uid: "1".into(), ..caller("alice", &["ops"], "idp") };
    open(asked, &alice, Some(policy), &clusters(&["a", "b"]), day(0))
}

#[test]
fn a_new_request_must_be_within_its_policy() {
    let refusal = |change: fn(&mut NewRequest, &mut Policy)| {
        let (mut asked, mut policy) = (asked(), policy(1));
        change(&mut asked, &mut policy);
        opened(&asked, &policy).err().map(|refusal| refusal.to_string()).unwrap_or_default()
    };
    assert_eq!(refusal(|asked, _| asked.duration = Some("4h".into())), "");
    assert!(refusal(|asked, _| asked.duration = Some("4h1s".into())).contains("at most 4h"));
    assert!(refusal(|asked, _| asked.duration = Some("0s".into())).contains("whole seconds"));
    assert!(refusal(|asked, _| asked.reason = " \n".into()).contains("needs a reason"));
    assert_eq!(refusal(|asked, _| asked.reason = "é".repeat(500)), "");
    assert!(refusal(|asked, _| asked.reason = "é".repeat(501)).contains("longer than 500"));
    assert!(refusal(|asked, _| asked.clusters = vec!["a".into(), "\x1b".into()]).contains(r#"no cluster "\u{1b}""#));
    assert!(refusal(|_, policy| policy.rule.as_mut().unwrap().subjects.groups.clear()).contains("as a subject"));
    assert!(refusal(|_, policy| policy.terms = None).contains("is invalid"));

    let (spec, status) = opened(&NewRequest { duration: None, ..asked() }, &policy(0)).unwrap();
    assert_eq!((&*spec.duration, status.state, SystemTime::from(status.until.0)), ("1h", Approved, day(0) + HOUR));
    assert_eq!(status.clusters, ["a", "b"]);
}

#[test]
fn a_renamed_requester_is_the_same_person_and_a_hub_group_counts_for_nothing() {
    let (policy, selected) = (policy(1), clusters(&["a"]));
    let (spec, status) = opened(&asked(), &policy).unwrap();
    let approve = |uid: &str| {
        let caller = &AccessCaller { uid: uid.into(), ..caller("alicia", &["leads"], "idp") };
        let (action, policy, selected) = (Action::Approve, Some(&policy), &selected);
        act(
            &spec,
            &status,
            &Attempt {
                action,
                message: "",
                caller,
                may_delete: true,
                policy,
                selected,
                is_locked: &|_, _| false,
                now: day(0),
            },
        )
    };
    assert_eq!(approve("1"), Err(Refusal::OwnRequest));
    assert_eq!(approve("2").unwrap().state, Approved);

    assert_eq!(check_caller(caller("bob", &["spokegate:access:prod", "dev"], "idp")).unwrap().groups, ["dev"]);
    for unusable in [caller("", &[], "idp"), caller("bob", &[], ""), caller("bob\n", &[], "idp")] {
        assert_eq!(check_caller(unusable), Err(Refusal::UnusableName));
    }
}

#[derive(Clone, Debug)]
enum Step {
    Act(Action, AccessCaller, bool),
    Wait(Duration),
    Settle,
    Select(Vec<&'static str>),
    Approvers(Vec<&'static str>, bool),
    Approvals(u8),
    MaxHours(u32),
    ToggleRole,
    Recreate,
    Lock(&'static str),
}

fn step() -> impl Strategy<Value = Step> {
    let action = prop_oneof![12 => Just(Action::Approve), 1 => Just(Action::Deny), 1 => Just(Action::Revoke)];
    let who = (0..USERS.len(), prop::bool::weighted(0.8), prop::bool::weighted(0.8)).prop_map(|(user, leads, idp)| {
        caller(USERS[user], if leads { &["leads"] } else { &["dev"] }, if idp { "idp" } else { "ca" })
    });
    prop_oneof![
        24 => (action, who, prop::bool::weighted(0.2)).prop_map(|(action, who, rbac)| Step::Act(action, who, rbac)),
        3 => (0..4u32).prop_map(|halves| Step::Wait(HOUR / 2 * halves)),
        3 => Just(Step::Settle),
        3 => subsequence(vec!["a", "b", "c"], 0..=3).prop_map(Step::Select),
        3 => (subsequence(USERS.to_vec(), 0..3), any::<bool>()).prop_map(|(users, leads)| Step::Approvers(users, leads)),
        1 => (0..4u8).prop_map(Step::Approvals),
        1 => (1..5u32).prop_map(Step::MaxHours),
        2 => Just(Step::ToggleRole),
        1 => Just(Step::Recreate),
        2 => prop::sample::select(USERS.to_vec()).prop_map(Step::Lock),
    ]
}

/// The rule on approvers, written apart from the code under test.
fn counts(who: &AccessCaller, approvers: &Subjects) -> bool {
    let by_group = who.groups == ["leads"] && !approvers.groups.is_empty() && who.authority == "idp";
    who.username != "alice" && (approvers.users.contains(&who.username) || by_group && who.username != ROBOT)
}

/// Returns the states that the request has been in.
fn check_history(mut needed: u8, steps: Vec<Step>) -> Result<BTreeSet<String>, TestCaseError> {
    let (mut policy, mut selected, mut now) = (policy(needed), clusters(&["a", "b"]), day(0));
    let (spec, mut status) = opened(&asked(), &policy).unwrap();
    let (mut approvals, mut deadline) = (Vec::<AccessCaller>::new(), now + PENDING_LIFETIME);
    let (mut is_void, mut locked, mut seen) = (false, "", BTreeSet::new());
    for step in steps {
        let (before, terms) = (status.clone(), policy.terms.as_mut().unwrap());
        policy.generation += 1;
        match step {
            Step::Lock(user) => locked = user,
            // The filter refuses these.
            Step::Act(_, who, _) if who.username == locked => {}
            Step::Wait(time) => now += time,
            Step::Select(names) => selected = clusters(&names),
            Step::Approvals(count) => terms.approvals = count,
            Step::MaxHours(hours) => terms.max_duration = HOUR * hours,
            Step::Approvers(users, leads) => {
                terms.approvers.users = users.into_iter().map(Into::into).collect();
                terms.approvers.groups = leads.then(|| "leads".into()).into_iter().collect();
            }
            Step::ToggleRole => {
                policy.binding = policy.binding.xor(Some("admin".into()));
                (policy.binding_since, is_void) = (policy.generation, true);
            }
            Step::Recreate => (policy.uid, is_void) = ("second".into(), true),
            Step::Settle => {
                status = settle(&status, Some(&policy), now).unwrap_or(status);
                prop_assert_eq!(status.state.has_ended(), before.state.has_ended() || is_void || now >= deadline);
            }
            Step::Act(action, who, may_delete) => {
                let Terms { max_duration, approvals: asked_for, approvers } = terms.clone();
                let is_open = !before.state.has_ended() && now < deadline;
                let may_decide = is_open && before.state == Pending && !is_void && counts(&who, &approvers);
                let mut valid: Vec<_> =
                    approvals.iter().filter(|it| counts(it, &approvers) && it.username != locked).cloned().collect();
                let is_last = valid.len() + 1 >= usize::from(needed.max(asked_for));
                let remaining: Vec<_> = ["a", "b"].into_iter().filter(|name| selected.contains(*name)).collect();
                let is_listed = approvers.users.contains(&who.username)
                    || who.username != ROBOT && approvers.groups.contains(&who.groups[0]);
                let expected = match action {
                    Action::Deny => may_decide.then_some(Denied),
                    Action::Revoke => {
                        let is_allowed = may_delete || who.username == "alice" || is_listed && policy.uid == "first";
                        (is_open && is_allowed).then_some(Revoked)
                    }
                    Action::Approve if !may_decide || max_duration < 2 * HOUR => None,
                    Action::Approve if valid.iter().any(|it| it.username == who.username) => None,
                    Action::Approve if is_last => (!remaining.is_empty()).then_some(Approved),
                    Action::Approve => Some(Pending),
                };
                let (caller, policy, selected) = (&who, Some(&policy), &selected);
                let is_locked = &|user: &str, _: &[String]| user == locked;
                let attempt = Attempt { action, message: "", caller, may_delete, policy, selected, is_locked, now };
                let outcome = act(&spec, &status, &attempt);
                prop_assert_eq!(outcome.as_ref().ok().map(|it| it.state), expected, "{:?}", outcome);
                status = outcome.unwrap_or(status);
                if expected == Some(Approved) {
                    deadline = now + 2 * HOUR;
                    prop_assert_eq!(&status.clusters, &remaining);
                }
                if action == Action::Approve && expected.is_some() {
                    valid.push(who);
                    (approvals, needed) = (valid, needed.max(asked_for));
                }
            }
        }
        prop_assert!(!before.state.has_ended() || status == before, "an ended request has changed");
        prop_assert!(status.state.has_ended() || SystemTime::from(status.until.0) == deadline);
        prop_assert!(status.clusters.iter().all(|name| before.clusters.contains(name)));
        prop_assert_eq!(&status.requester, &before.requester);
        seen.insert(format!("{:?}", status.state));
    }
    Ok(seen)
}

#[test]
fn any_history_follows_the_rules() {
    let reached = std::cell::RefCell::new(BTreeMap::<String, usize>::new());
    let histories = (1..3u8, prop::collection::vec(step(), 1..24));
    let outcome = TestRunner::new(seeded(3000)).run(&histories, |(needed, steps)| {
        check_history(needed, steps)?
            .into_iter()
            .for_each(|state| *reached.borrow_mut().entry(state).or_default() += 1);
        Ok(())
    });
    outcome.unwrap();
    let reached = reached.into_inner();
    assert!(reached.len() == 5 && reached.values().all(|count| *count >= 30), "{reached:?}");
}
