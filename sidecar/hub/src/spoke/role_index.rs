//! The roles of all AccessPolicies, and those that select one Spoke.

use std::{collections::BTreeMap, sync::Arc};

use spokegate_control::roles::PolicyRole;
use spokegate_k8s::ObjectMap;
use spokegate_supervisor::Cursor;
use spokegate_types::access::Selector;

use crate::access_policy::cache::Policy;

/// By the policy's name. Spokes share each role.
pub type SelectedRoles = BTreeMap<String, Arc<PolicyRole>>;

type Labels = BTreeMap<String, String>;

#[derive(Default)]
pub struct RoleIndex {
    roles: BTreeMap<String, (Selector, Arc<PolicyRole>)>,
    cursor: Cursor,
}

impl RoleIndex {
    /// Returns the policies whose role or selector has changed. Their subjects and status concern no agent.
    pub fn update(&mut self, policies: &ObjectMap<Policy>) -> Vec<String> {
        let names = policies.changed_keys(&mut self.cursor, self.roles.keys());
        let has_changed = |name: &String| {
            let new = policies.get(name).and_then(|policy| {
                let rule = policy.rule.as_ref().ok()?;
                let role = PolicyRole { id: rule.binding.clone()?, role: policy.role.clone()? };
                Some((rule.clusters.clone(), Arc::new(role)))
            });
            if self.roles.get(name) == new.as_ref() {
                return false;
            }
            self.roles.remove(name);
            self.roles.extend(new.map(|new| (name.clone(), new)));
            true
        };
        names.into_iter().filter(has_changed).collect()
    }

    pub fn select(&self, labels: &Labels) -> SelectedRoles {
        let selecting = self.roles.iter().filter(|(_, (selector, _))| selector.matches(labels));
        selecting.map(|(name, (_, role))| (name.clone(), role.clone())).collect()
    }

    /// Brings one Spoke's roles up to date with the `changed` policies, and returns whether they differ.
    pub fn reselect(&self, selected: &mut SelectedRoles, labels: &Labels, changed: &[String]) -> bool {
        let mut is_modified = false;
        for name in changed {
            is_modified |= match self.roles.get(name).filter(|(selector, _)| selector.matches(labels)) {
                Some((_, role)) => selected.insert(name.clone(), role.clone()).is_none_or(|old| old.id != role.id),
                None => selected.remove(name).is_some(),
            };
        }
        is_modified
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*};
    use serde_json::json;
    use spokegate_api::fixtures::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn a_spoke_is_triggered_only_if_its_roles_change(
            steps in vec(("p|q", option::of(("dev|prod", option::of("view|edit"), "alice|bob"))), 1..12),
        ) {
            let labels = Labels::from([("env".into(), "prod".into())]);
            let (mut policies, mut index) = (ObjectMap::<Policy>::default(), RoleIndex::default());
            let (mut selected, mut model) = (SelectedRoles::new(), BTreeMap::new());
            for (name, spec) in steps {
                let expected = spec.clone().filter(|(env, ..)| env == "prod").and_then(|(_, role, _)| role);
                let must_trigger = model.insert(name.clone(), expected.clone()).flatten() != expected;
                let valid = spec.map(|(env, role, user)| {
                    let role = role.map(|role| json!({"clusterRole": role, "clusterWide": true}));
                    let selector = json!({"matchLabels": {"env": env}});
                    let spec = json!({"subjects": {"users": [user]}, "clusterSelector": selector, "role": role, "standing": true});
                    Arc::new(Policy::read(serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()))
                });
                policies.set(name.clone(), valid);
                let changed = index.update(&policies);
                prop_assert_eq!(index.reselect(&mut selected, &labels, &changed), must_trigger);
                prop_assert_eq!(selected.get(&name).map(|it| it.role.cluster_role.clone()), expected);
                prop_assert_eq!(&selected, &index.select(&labels));
            }
        }
    }
}
