//! A Kubernetes label, as people write it on the command line.

use std::{collections::BTreeMap, str::FromStr};

use spokegate_types::names::{is_label_key, is_label_value};

const NAME_RULE: &str = "at most 63 letters, digits and - _ . with a letter or a digit at each end";

/// `key=value`.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    key: String,
    value: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LabelError {
    #[error("write a label as key=value, as in env=prod")]
    Syntax,
    #[error("a label's key has {NAME_RULE}, and may have a DNS name and a slash before that")]
    Key,
    #[error("a label's value is empty, or has {NAME_RULE}")]
    Value,
    #[error("the label {0} is given with two values")]
    Conflict(String),
}

impl FromStr for Label {
    type Err = LabelError;

    fn from_str(text: &str) -> Result<Self, LabelError> {
        let (key, value) = text.split_once('=').ok_or(LabelError::Syntax)?;
        if !is_label_key(key) {
            return Err(LabelError::Key);
        }
        if !is_label_value(value) {
            return Err(LabelError::Value);
        }
        Ok(Self { key: key.into(), value: value.into() })
    }
}

/// AccessPolicies select by labels, so of two values for one key neither is guessed to be the right one.
pub fn to_map(labels: &[Label]) -> Result<BTreeMap<String, String>, LabelError> {
    let mut map = BTreeMap::new();
    for Label { key, value } in labels {
        if map.insert(key.clone(), value.clone()).is_some_and(|earlier| earlier != *value) {
            return Err(LabelError::Conflict(key.clone()));
        }
    }
    Ok(map)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_what_the_api_server_takes() {
        let (longest, too_long) = ("a".repeat(63), "a".repeat(64));
        for text in ["env=prod", "env=", "example.com/A_b.c=V-1.x", &format!("{longest}={longest}")] {
            assert!(text.parse::<Label>().is_ok(), "{text}");
        }
        for text in ["", "env", "env-"] {
            assert_eq!(text.parse::<Label>(), Err(LabelError::Syntax), "{text}");
        }
        for text in ["=prod", "env!=prod", "/env=", "Example.com/env=", "a/b/c=", "a/=", &format!("{too_long}=")] {
            assert_eq!(text.parse::<Label>(), Err(LabelError::Key), "{text}");
        }
        for text in ["env==prod", "env=a b", "env=-a", "env=a/b", "env=é", &format!("env={too_long}")] {
            assert_eq!(text.parse::<Label>(), Err(LabelError::Value), "{text}");
        }
    }

    #[test]
    fn a_key_may_be_repeated_only_with_the_same_value() {
        let count = |texts: [&str; 2]| to_map(&texts.map(|text| text.parse().unwrap())).map(|map| map.len());
        assert_eq!(count(["a=1", "b=1"]), Ok(2));
        assert_eq!(count(["a=1", "a=1"]), Ok(1));
        assert_eq!(count(["a=1", "a=2"]), Err(LabelError::Conflict("a".into())));
    }
}
