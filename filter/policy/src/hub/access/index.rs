//! The policies, requests and Locks that the feed has reported, by name and by subject.

use std::collections::{BTreeMap, BTreeSet};

use spokegate_types::access::{ApprovedRequest, LockRule, PolicyRule, Rule, RuleKey, RuleKind};

use crate::identity::UserInfo;

#[derive(Clone, Default)]
pub(crate) struct AccessIndex {
    pub(super) policies: Table<PolicyRule>,
    pub(super) requests: Table<ApprovedRequest>,
    pub(super) locks: Table<LockRule>,
}

impl AccessIndex {
    /// A request grants nothing without its policy.
    pub fn is_empty(&self) -> bool {
        self.policies.by_name.is_empty() && self.locks.by_name.is_empty()
    }

    /// `None` removes the rule.
    pub fn set(&mut self, RuleKey { kind, name }: RuleKey, rule: Option<Rule>) {
        match kind {
            RuleKind::Policy => self.policies.remove(&name),
            RuleKind::Request => self.requests.remove(&name),
            RuleKind::Lock => self.locks.remove(&name),
        }
        match rule {
            Some(Rule::Policy(policy)) => self.policies.insert(name, policy),
            Some(Rule::Request(request)) => self.requests.insert(name, request),
            Some(Rule::Lock(lock)) => self.locks.insert(name, lock),
            None => {}
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SubjectKind {
    User,
    Group,
}

pub(super) trait HasSubjects {
    fn subjects(&self) -> impl Iterator<Item = (SubjectKind, &String)>;
}

fn listed(subjects: &spokegate_types::access::Subjects) -> impl Iterator<Item = (SubjectKind, &String)> {
    let users = subjects.users.iter().map(|user| (SubjectKind::User, user));
    users.chain(subjects.groups.iter().map(|group| (SubjectKind::Group, group)))
}

impl HasSubjects for PolicyRule {
    fn subjects(&self) -> impl Iterator<Item = (SubjectKind, &String)> {
        listed(&self.subjects)
    }
}

impl HasSubjects for LockRule {
    fn subjects(&self) -> impl Iterator<Item = (SubjectKind, &String)> {
        listed(&self.subjects)
    }
}

impl HasSubjects for ApprovedRequest {
    fn subjects(&self) -> impl Iterator<Item = (SubjectKind, &String)> {
        std::iter::once((SubjectKind::User, &self.user))
    }
}

type NamesBySubject = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone)]
pub(super) struct Table<T> {
    pub by_name: BTreeMap<String, T>,
    by_user: NamesBySubject,
    by_group: NamesBySubject,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), by_user: BTreeMap::new(), by_group: BTreeMap::new() }
    }
}

impl<T: HasSubjects> Table<T> {
    /// The rules that name this user or one of their groups, by name.
    pub fn naming(&self, who: &UserInfo) -> BTreeMap<&str, &T> {
        let by_group = who.groups.iter().filter_map(|group| self.by_group.get(group));
        let names = self.by_user.get(&who.username).into_iter().chain(by_group).flatten();
        names.filter_map(|name| Some((name.as_str(), self.by_name.get(name)?))).collect()
    }

    fn index(&mut self, kind: SubjectKind) -> &mut NamesBySubject {
        if kind == SubjectKind::User { &mut self.by_user } else { &mut self.by_group }
    }

    fn insert(&mut self, name: String, rule: T) {
        for (kind, subject) in rule.subjects() {
            self.index(kind).entry(subject.clone()).or_default().insert(name.clone());
        }
        self.by_name.insert(name, rule);
    }

    fn remove(&mut self, name: &str) {
        let Some(rule) = self.by_name.remove(name) else { return };
        for (kind, subject) in rule.subjects() {
            let index = self.index(kind);
            if index.get_mut(subject).is_some_and(|names| names.remove(name) && names.is_empty()) {
                index.remove(subject);
            }
        }
    }
}
