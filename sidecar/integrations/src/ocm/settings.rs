//! The hub chart's `ocm` values.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::agent_chart::{AgentValues, ValuesError};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct OcmSettings {
    pub enabled: bool,
    /// The hub's own, which agents run too.
    pub image: Image,
    /// The keys of the ManagedCluster labels to copy, each with the key that it gets on the Spoke.
    pub labels: BTreeMap<String, String>,
    pub agent_values: ValuesBySet,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Image {
    pub repository: String,
    pub tag: String,
    /// It overrides the tag, unless it is empty.
    pub digest: String,
    pub pull_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ValuesBySet {
    #[serde(default)]
    cluster_sets: BTreeMap<String, Value>,
    #[serde(flatten)]
    common: Map<String, Value>,
}

impl ValuesBySet {
    pub fn for_set(&self, set: Option<&str>) -> Result<AgentValues, ValuesError> {
        let mut values = Value::Object(self.common.clone());
        if let Some(overrides) = set.and_then(|set| self.cluster_sets.get(set)) {
            merge(&mut values, overrides);
        }
        AgentValues::read(values)
    }

    /// Says what is wrong with the values of any cluster set.
    pub fn check(&self) -> Result<(), String> {
        self.for_set(None).map_err(|error| format!("cannot use ocm.agentValues: {error}"))?;
        self.cluster_sets.keys().try_for_each(|set| {
            let values = self.for_set(Some(set));
            values.map(drop).map_err(|error| format!("cannot use ocm.agentValues.clusterSets.{set}: {error}"))
        })
    }
}

/// As Helm does: mappings are merged, and lists replaced.
fn merge(values: &mut Value, overrides: &Value) {
    match (values, overrides) {
        (Value::Object(values), Value::Object(overrides)) => {
            overrides.iter().for_each(|(key, value)| merge(values.entry(key).or_insert(Value::Null), value));
        }
        (value, _) => *value = overrides.clone(),
    }
}
