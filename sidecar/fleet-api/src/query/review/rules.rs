//! SelfSubjectRulesReview: the reads that any cluster allows.

use std::collections::BTreeSet;

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::spec::{RulesSpec, ask};
use crate::{
    clusters::Cluster,
    query::{
        discovery::READ_VERBS,
        failure::printable,
        fan_out::Query,
        outcomes::Outcomes,
        request::{Name, Review, Route, narrow},
        response::Status,
    },
};

/// What one string or list of a rule takes in memory beside its text.
const OVERHEAD: usize = 64;

#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    urls: Vec<String>,
    verbs: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rules {
    resource_rules: Option<Vec<Rule>>,
    non_resource_rules: Option<Vec<Rule>>,
    incomplete: bool,
}

impl Rule {
    /// The part of it that a fleet query takes.
    fn reads(mut self) -> Option<Self> {
        let is_discovery = |url: &String| match url.strip_suffix('*') {
            Some(prefix) => ["/api/", "/apis/", "/openapi/"].iter().any(|root| root.starts_with(prefix)),
            None => matches!(Route::of_get(url), Some(Route::Discovery(_))),
        };
        self.resources.retain(|resource| !resource.contains('/'));
        self.urls.retain(is_discovery);
        let possible = if self.urls.is_empty() { &READ_VERBS[..] } else { &READ_VERBS[..1] };
        let allows = |verb: &&&str| self.verbs.iter().any(|own| own == **verb || own == "*");
        self.verbs = possible.iter().filter(allows).map(|verb| (*verb).into()).collect();
        for text in
            [&mut self.api_groups, &mut self.resources, &mut self.resource_names, &mut self.urls].into_iter().flatten()
        {
            *text = printable(text, 253);
        }
        (!self.verbs.is_empty() && self.resources.is_empty() != self.urls.is_empty()).then_some(self)
    }

    fn size(&self) -> usize {
        let lists = [&self.api_groups, &self.resources, &self.resource_names, &self.urls, &self.verbs];
        lists.into_iter().flatten().map(|text| text.len() + OVERHEAD).sum()
    }
}

/// The `status`, and the warning.
pub async fn review(query: &Query, selected: &[Cluster], spec: &RulesSpec) -> Result<(Value, Option<String>), Status> {
    let namespace = Name::parse(&spec.namespace);
    let targets = narrow(selected, namespace.cluster.iter())?;
    query.check_available(&targets)?;
    let spec = json!(RulesSpec { namespace: namespace.plain });
    let (mut outcomes, mut merged, mut incomplete) = (Outcomes::default(), BTreeSet::new(), false);
    let mut memory = query.quota.buffers.empty();
    let mut results =
        query.each(targets.len(), |index| ask::<Rules>(query, &targets[index], Review::Rules, Some(&spec)));
    while let Some((index, result)) = results.next().await {
        let Some(rules) = outcomes.record(&targets[index].name, result) else { continue };
        incomplete |= rules.incomplete;
        for rule in
            [rules.resource_rules, rules.non_resource_rules].into_iter().flatten().flatten().filter_map(Rule::reads)
        {
            let size = rule.size();
            if merged.insert(rule) {
                memory.grow(size)?;
            }
        }
    }
    outcomes.check(query.on_failure)?;
    let (resources, urls): (Vec<_>, Vec<_>) = merged.into_iter().partition(|rule| rule.urls.is_empty());
    let warning = outcomes.warning();
    let incomplete = incomplete || warning.is_some();
    Ok((json!({"resourceRules": resources, "nonResourceRules": urls, "incomplete": incomplete}), warning))
}
