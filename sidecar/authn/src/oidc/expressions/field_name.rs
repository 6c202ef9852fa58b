//! Kubernetes' escapes in field names, as in `claims.example__dot__com`.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// CEL's reserved words, which are escaped as `__namespace__`.
const RESERVED: &str = "true false null in as break const continue else for function if import let loop package namespace return var void while";

static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new("__([^_]+)__").expect("the pattern is valid"));

/// A name with an unknown escape stays as it is.
pub fn unescape(name: &str) -> String {
    let mut is_valid = true;
    let unescaped = ESCAPE.replace_all(name, |found: &Captures| match &found[1] {
        "underscores" => "__".to_owned(),
        "dot" => ".".into(),
        "dash" => "-".into(),
        "slash" => "/".into(),
        word => {
            is_valid &= found[0].len() == name.len() && RESERVED.split(' ').any(|reserved| reserved == word);
            word.into()
        }
    });
    if is_valid { unescaped.into() } else { name.into() }
}
