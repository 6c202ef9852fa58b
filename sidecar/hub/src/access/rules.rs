//! Copies what has changed in the three resources to the feed, and tracks the labels that their selectors use.

use std::collections::{BTreeMap, BTreeSet};

use spokegate_k8s::ObjectMap;
use spokegate_supervisor::{Cursor, DeltaMap};
use spokegate_types::access::{Rule, RuleKey, RuleKind};

use super::sources::AccessSources;

#[derive(Default)]
pub struct RuleReader {
    cursors: BTreeMap<RuleKind, Cursor>,
    label_keys: BTreeSet<String>,
}

#[derive(Default)]
pub struct RuleChanges {
    pub has_any: bool,
    /// Each Spoke's [`RuleReader::labels`] may differ.
    pub affects_labels: bool,
}

impl RuleReader {
    pub fn is_listed(sources: &mut AccessSources) -> bool {
        let policies = sources.policies.borrow_and_update().synced().is_some();
        let requests = sources.requests.borrow_and_update().synced().is_some();
        sources.locks.borrow_and_update().is_some() && policies && requests
    }

    pub fn update(&mut self, sources: &mut AccessSources, rules: &mut DeltaMap<RuleKey, Rule>) -> RuleChanges {
        let before = rules.version();
        if let Some(locks) = &*sources.locks.borrow_and_update() {
            self.copy(RuleKind::Lock, locks, rules, |lock| Rule::Lock(lock.rule.clone()));
        }
        if let Some(policies) = sources.policies.borrow_and_update().synced() {
            self.copy(RuleKind::Policy, policies, rules, |policy| Rule::Policy(policy.clone()));
        }
        let affects_labels = rules.version() != before && self.update_label_keys(rules);
        if let Some(requests) = sources.requests.borrow_and_update().synced() {
            self.copy(RuleKind::Request, requests, rules, |request| Rule::Request(request.clone()));
        }
        RuleChanges { has_any: rules.version() != before, affects_labels }
    }

    /// Those of a Spoke's labels that some policy or Lock selects by.
    pub fn labels(&self, all: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let selected_by = all.iter().filter(|(key, _)| self.label_keys.contains(*key));
        selected_by.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    fn copy<V: PartialEq>(
        &mut self,
        kind: RuleKind,
        objects: &ObjectMap<V>,
        rules: &mut DeltaMap<RuleKey, Rule>,
        to_rule: impl Fn(&V) -> Rule,
    ) {
        let known = rules.keys().filter(|key| key.kind == kind).map(|key| &key.name);
        for name in objects.changed_keys(self.cursors.entry(kind).or_default(), known) {
            let rule = objects.get(&name).map(|object| to_rule(object));
            rules.set(RuleKey { kind, name }, rule);
        }
    }

    fn update_label_keys(&mut self, rules: &DeltaMap<RuleKey, Rule>) -> bool {
        let requirements = rules.values().filter_map(Rule::selector).flat_map(|selector| &selector.0);
        let keys: BTreeSet<&String> = requirements.map(|requirement| &requirement.key).collect();
        let differs = !keys.iter().copied().eq(&self.label_keys);
        if differs {
            self.label_keys = keys.into_iter().cloned().collect();
        }
        differs
    }
}
