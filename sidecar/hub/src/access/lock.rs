//! Reads Locks so that one that cannot be read unlocks nobody.

use std::{collections::BTreeSet, sync::Arc, time::SystemTime};

use kube::ResourceExt;
use serde_json::Value;
use spokegate_api::access::{Lock, RawObject};
use spokegate_k8s::{ObjectMap, Reflector};
use spokegate_supervisor::{Cursor, changed, publish_changes, spawn};
use spokegate_types::access::{LockRule, Selector, Subjects};
use tokio::sync::watch;

/// The CRD's limit, which an unreadable Lock may not have met.
const MAX_MESSAGE_CHARS: usize = 1024;

/// `None` until the Locks have been listed.
pub(super) type Locks = watch::Receiver<Option<ObjectMap<LockInForce>>>;

#[derive(Debug, PartialEq)]
pub(super) struct LockInForce {
    pub rule: LockRule,
    /// The object's UID, and its content when it was last readable.
    last_good: Option<(Option<String>, LockRule)>,
}

impl LockInForce {
    pub fn holds_now(&self) -> bool {
        self.rule.holds_at(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())
    }
}

#[derive(PartialEq)]
pub(super) struct ParsedLock {
    uid: Option<String>,
    content: Content,
}

#[derive(PartialEq)]
enum Content {
    Readable(LockRule),
    /// What can be read of it.
    Unreadable {
        subjects: Subjects,
        message: String,
    },
}

impl ParsedLock {
    /// One that is being deleted holds until it is gone.
    pub fn read(object: &RawObject<Lock>) -> Self {
        let rule = || anyhow::Ok(object.parse_without_status()?.rule()?);
        let content = rule().map(Content::Readable).unwrap_or_else(|error| {
            tracing::warn!(name = object.name_any(), error = ?error.to_string(), "a Lock cannot be read, and so has no end");
            let spec = &object.spec;
            let subjects = Subjects { users: texts(&spec["users"]), groups: texts(&spec["groups"]) };
            let message = spec["message"].as_str().unwrap_or_default().chars().take(MAX_MESSAGE_CHARS).collect();
            Content::Unreadable { subjects, message }
        });
        Self { uid: object.uid(), content }
    }

    /// An unreadable Lock keeps its last good names and clusters, or else holds on every cluster. It locks each name
    /// that can be read in it too, and has no end, since the edit may have been meant to widen or prolong it.
    fn in_force(&self, before: Option<&LockInForce>) -> LockInForce {
        let (subjects, message) = match &self.content {
            Content::Readable(rule) => {
                return LockInForce { rule: rule.clone(), last_good: Some((self.uid.clone(), rule.clone())) };
            }
            Content::Unreadable { subjects, message } => (subjects.clone(), message.clone()),
        };
        let last_good = before.and_then(|before| before.last_good.clone()).filter(|(uid, _)| *uid == self.uid);
        let rule = match &last_good {
            Some((_, good)) => {
                let (users, groups) =
                    (&good.subjects.users | &subjects.users, &good.subjects.groups | &subjects.groups);
                LockRule { subjects: Subjects { users, groups }, until: None, ..good.clone() }
            }
            None => LockRule { subjects, clusters: Selector::default(), until: None, message },
        };
        LockInForce { rule, last_good }
    }
}

fn texts(value: &Value) -> BTreeSet<String> {
    match value {
        Value::String(text) => [text.clone()].into(),
        Value::Number(number) => [number.to_string()].into(),
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        Value::Null | Value::Bool(_) => BTreeSet::new(),
    }
}

pub(super) fn in_force(mut parsed: Reflector<ParsedLock>) -> Locks {
    let (sender, receiver) = watch::channel(None::<ObjectMap<LockInForce>>);
    spawn("Locks", async move {
        let mut cursor = Cursor::default();
        loop {
            let changes = parsed.borrow_and_update().synced().map(|locks| {
                let published = sender.borrow();
                let names = locks.changed_keys(&mut cursor, published.iter().flat_map(|all| all.keys()));
                let change = |name: String| {
                    let before = published.as_ref().and_then(|all| all.get(&name)).map(Arc::as_ref);
                    let lock = locks.get(&name).map(|lock| Arc::new(lock.in_force(before)));
                    (name, lock)
                };
                names.into_iter().map(change).collect::<Vec<_>>()
            });
            changes.into_iter().for_each(|changes| publish_changes(&sender, changes));
            changed(&mut parsed).await;
        }
    });
    receiver
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use spokegate_api::fixtures::seeded_with;

    use super::*;

    fn read(uid: &str, spec: Value, before: Option<&LockInForce>) -> LockInForce {
        let object = serde_json::from_value(json!({"metadata": {"name": "a", "uid": uid}, "spec": spec})).unwrap();
        ParsedLock::read(&object).in_force(before)
    }

    proptest! {
        #![proptest_config(seeded_with(16, 256))]

        #[test]
        fn only_a_readable_edit_unlocks_anyone(
            damage in prop::sample::select(vec![
                json!({}),
                json!({"until": "9999-12-31T23:59:59Z"}),
                json!({"until": "tomorrow"}),
                json!({"groups": "ops"}),
                json!({"message": 7}),
                json!({"clusterSelector": {}}),
                json!({"clusterSelector": {"matchExpressions": [{"key": "a", "operator": "Gt"}]}}),
                json!({"clusterSelector": {"matchLabels": {"reported.spokegate.io/a": "b"}}}),
                json!({"laterField": true}),
            ]),
            is_same_object: bool,
        ) {
            let selector = json!({"matchLabels": {"env": "prod"}});
            let good = read("1", json!({"users": ["bob"], "clusterSelector": selector, "until": "2030-01-01T00:00:00Z"}), None);
            let mut spec = damage.clone();
            spec["users"] = json!(["carol"]);
            let uid = if is_same_object { "1" } else { "2" };
            let once = read(uid, spec.clone(), Some(&good));
            let LockRule { subjects, clusters, until, .. } = &once.rule;
            let keeps_last_good = is_same_object && damage != json!({});
            prop_assert!(subjects.users.contains("carol") && until.is_none());
            prop_assert_eq!(subjects.users.contains("bob"), keeps_last_good);
            prop_assert_eq!(*clusters == good.rule.clusters, keeps_last_good);
            prop_assert_eq!(subjects.groups.contains("ops"), damage["groups"] == "ops");
            prop_assert_eq!(&read(uid, spec, Some(&once)), &once);
        }
    }
}
