//! Whom and which clusters an AccessPolicy or a Lock is for.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spokegate_types::access::{self, Requirement, Selector};

use crate::labels::REPORTED_PREFIX;

/// Of one list of users or groups.
pub const MAX_NAMES: usize = 256;
pub const MAX_NAME_CHARS: usize = 512;
const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$";
pub(super) const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
pub(super) const DNS_LABEL: &str = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";

/// Exact names, as the hub authenticates them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subjects {
    /// User names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NAMES), inner(length(min = 1, max = MAX_NAME_CHARS)))]
    pub users: Vec<String>,
    /// Group names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NAMES), inner(length(min = 1, max = MAX_NAME_CHARS)))]
    pub groups: Vec<String>,
}

impl From<&Subjects> for access::Subjects {
    fn from(Subjects { users, groups }: &Subjects) -> Self {
        Self { users: users.iter().cloned().collect(), groups: groups.iter().cloned().collect() }
    }
}

/// Selects Spokes by their labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterSelector {
    /// Labels that a Spoke must have. None may be under reported.spokegate.io/.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Each has a key, an operator (In, NotIn, Exists or DoesNotExist) and values, and a Spoke must meet them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<MatchExpression>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MatchExpression {
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub key: String,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), inner(length(max = 63), pattern(LABEL_VALUE)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SelectorError {
    #[error("clusterSelector is empty")]
    Empty,
    #[error("clusterSelector uses the label {0:?}, which a managed cluster can write")]
    ReportedLabel(String),
    #[error("in clusterSelector, In and NotIn need values, and the other operators take none: see the key {0:?}")]
    Values(String),
}

impl ClusterSelector {
    pub fn compile(&self) -> Result<Selector, SelectorError> {
        let labels = self.match_labels.iter().map(|(key, value)| (key, Operator::In, std::slice::from_ref(value)));
        let expressions = self.match_expressions.iter().map(|it| (&it.key, it.operator, it.values.as_slice()));
        let requirements = labels.chain(expressions).map(|(key, operator, values)| {
            if key.starts_with(REPORTED_PREFIX) {
                return Err(SelectorError::ReportedLabel(key.clone()));
            }
            if values.is_empty() == matches!(operator, Operator::In | Operator::NotIn) {
                return Err(SelectorError::Values(key.clone()));
            }
            Ok(Requirement {
                key: key.clone(),
                values: (!values.is_empty()).then(|| values.iter().cloned().collect()),
                is_negated: matches!(operator, Operator::NotIn | Operator::DoesNotExist),
            })
        });
        let requirements: Vec<_> = requirements.collect::<Result<_, _>>()?;
        if requirements.is_empty() { Err(SelectorError::Empty) } else { Ok(Selector(requirements)) }
    }
}
