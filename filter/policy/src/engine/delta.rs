//! Applies the feed's changes to a worker's copy of the fleet.

use std::collections::{BTreeMap, BTreeSet};

use spokegate_types::{
    access::{Rule, RuleKey},
    config::{ExposedService, SpokeRoute},
    names::ClusterName,
};

use crate::hub::Fleet;

#[derive(Default)]
pub(super) struct Delta {
    pub spokes: BTreeMap<ClusterName, Option<SpokeRoute>>,
    pub rules: BTreeMap<RuleKey, Option<Rule>>,
    pub services: Option<Vec<ExposedService>>,
}

pub(super) struct Effect {
    /// Those whose open streams must be revalidated.
    pub clusters: BTreeSet<ClusterName>,
    /// Whether a Lock, a policy or the mode of recording may now give another result.
    pub changes_access: bool,
}

impl Delta {
    pub fn apply(self, fleet: &mut Fleet) -> Effect {
        let mut effect = Effect { clusters: BTreeSet::new(), changes_access: !self.rules.is_empty() };
        for (name, route) in self.spokes {
            let before = fleet.spokes.remove(&name);
            effect.changes_access |= before.as_ref().map(access_inputs) != route.as_ref().map(access_inputs);
            let pass_through = before.and_then(|before| before.pass_through);
            if pass_through.is_some() && route.as_ref().is_none_or(|route| route.pass_through != pass_through) {
                effect.clusters.insert(name.clone());
            }
            fleet.spokes.extend(route.map(|route| (name, route)));
        }
        self.rules.into_iter().for_each(|(key, rule)| fleet.access.set(key, rule));
        if let Some(services) = self.services {
            fleet.services = services;
        }
        if effect.changes_access {
            fleet.verdicts = Default::default();
        }
        effect
    }
}

fn access_inputs(spoke: &SpokeRoute) -> impl PartialEq {
    (&spoke.labels, &spoke.capabilities, &spoke.bindings, &spoke.bound_policies, spoke.recording)
}
