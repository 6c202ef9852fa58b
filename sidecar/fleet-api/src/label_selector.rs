//! A Kubernetes label selector in its text form, as `kubectl -l` takes it.

use std::{collections::BTreeMap, str::FromStr};

use spokegate_types::names::{is_label_key, is_label_value};

/// Each requirement is tried on every Spoke.
const MAX_BYTES: usize = 4096;

#[derive(Debug)]
pub struct LabelSelector {
    text: String,
    requirements: Vec<(String, Test)>,
}

#[derive(Debug)]
enum Test {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SelectorError {
    #[error("it is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("{0:?} is none of key, !key, key=value, key!=value, key in (a,b), key notin (a,b), key>1 and key<1")]
    Requirement(String),
}

impl FromStr for LabelSelector {
    type Err = SelectorError;

    /// An empty one is refused, so that an unset variable in a script does not select every cluster.
    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.len() > MAX_BYTES {
            return Err(SelectorError::TooLong);
        }
        let mut in_list = false;
        let parts = text.split(|letter| {
            in_list = (in_list || letter == '(') && letter != ')';
            letter == ',' && !in_list
        });
        let parse = |part: &str| requirement(part.trim_ascii()).ok_or_else(|| SelectorError::Requirement(part.into()));
        Ok(Self { text: text.into(), requirements: parts.map(parse).collect::<Result<_, _>>()? })
    }
}

fn requirement(text: &str) -> Option<(String, Test)> {
    if let Some(key) = text.strip_prefix('!').map(str::trim_ascii) {
        return is_label_key(key).then(|| (key.into(), Test::Absent));
    }
    let (key, rest) = text.split_at(text.find([' ', '\t', '\r', '\n', '=', '!', '<', '>']).unwrap_or(text.len()));
    let value = |text: &str| Some(text.trim_ascii()).filter(|it| is_label_value(it)).map(String::from);
    let list = |text: &str| {
        text.trim_ascii().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect::<Option<Vec<_>>>()
    };
    let after = |operator| rest.trim_ascii().strip_prefix(operator);
    let test = if rest.is_empty() {
        Test::Exists
    } else if let Some(operand) = after("==").or(after("=")) {
        Test::In(vec![value(operand)?])
    } else if let Some(operand) = after("!=") {
        Test::NotIn(vec![value(operand)?])
    } else if let Some(operand) = after("in") {
        Test::In(list(operand)?)
    } else if let Some(operand) = after("notin") {
        Test::NotIn(list(operand)?)
    } else if let Some(operand) = after(">") {
        Test::Above(value(operand)?.parse().ok()?)
    } else {
        Test::Below(value(after("<")?)?.parse().ok()?)
    };
    is_label_key(key).then(|| (key.into(), test))
}

impl LabelSelector {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.requirements.iter().all(|(key, test)| {
            let value = labels.get(key);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => value.is_some_and(|value| values.contains(value)),
                Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_map, vec},
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_selector_matches_if_each_of_its_requirements_does(
            labels in btree_map("(x\\.io/)?[ab]", "[12]?", 0..4),
            requirements in vec(("(x\\.io/)?[ab]", 0..8, "[12]", "[12]?", " ?"), 1..4),
        ) {
            let (texts, verdicts): (Vec<_>, Vec<_>) = requirements.iter().map(|(key, form, one, other, gap)| {
                let value = labels.get(key);
                let is_listed = value == Some(one) || value == Some(other);
                match form {
                    0 => (format!("{gap}{key}"), value.is_some()),
                    1 => (format!("!{gap}{key}"), value.is_none()),
                    2 => (format!("{key}{gap}={gap}{other}"), value == Some(other)),
                    3 => (format!("{key}=={one}{gap}"), value == Some(one)),
                    4 => (format!("{key}{gap}!={other}"), value != Some(other)),
                    5 => (format!("{key} in{gap}({one},{gap}{other})"), is_listed),
                    6 => (format!("{key} notin{gap}({gap}{one},{other})"), !is_listed),
                    _ => (format!("{key}{gap}>{one}"), value > Some(one)),
                }
            }).unzip();
            let selector: LabelSelector = texts.join(",").parse()?;
            prop_assert_eq!(selector.matches(&labels), verdicts.iter().all(|verdict| *verdict));
        }

        #[test]
        fn a_stray_character_is_refused(at in 0..=16usize, stray in "[()$;é\"]") {
            let mut text = "a=b,c in (d,e),f".to_owned();
            prop_assert!(text.parse::<LabelSelector>().is_ok());
            text.insert_str(at, &stray);
            prop_assert!(text.parse::<LabelSelector>().is_err(), "{}", text);
        }
    }

    #[test]
    fn an_empty_or_oversized_selector_is_refused() {
        for text in ["", " ", "a,", "a,,b", "=b", "a b", "a in b", "a>b", &"a,".repeat(MAX_BYTES)] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }
}
