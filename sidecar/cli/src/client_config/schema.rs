//! The fields of a kubeconfig and their types. As in Go, a field that is null or empty is unset, and none is required.

use std::collections::BTreeSet;

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_STANDARD,
};
use kube::config::Kubeconfig;
use serde::Deserialize;
use serde_json::{Value, json};

use self::Type::{Any, Bytes, Flag, List, Map, Name, Object, Text};
use super::yaml::{YamlError, first_document};

/// No variant quotes a value other than a name, since it may be a token.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ParseError {
    #[error(transparent)]
    Yaml(#[from] YamlError),
    #[error("it is not a kubeconfig, which has `apiVersion: v1` and `kind: Config`")]
    NotAKubeconfig,
    #[error("{path} must be {expected}")]
    Type { path: String, expected: &'static str },
    #[error("it has two {0} named {1:?}; rename or remove one")]
    Duplicate(&'static str, String),
}

enum Type {
    Text,
    /// Text that `kube`'s types require, and that is therefore kept when empty.
    Name,
    /// In base64.
    Bytes,
    Flag,
    Any,
    List(&'static Type),
    Map(&'static Type),
    /// Other fields are kept, so that a merge writes them back.
    Object(&'static [(&'static str, Type)]),
}

const EXTENSIONS: (&str, Type) = ("extensions", List(&Object(&[("name", Name), ("extension", Any)])));
const CLUSTER: Type = Object(&[
    ("server", Text),
    ("tls-server-name", Text),
    ("insecure-skip-tls-verify", Flag),
    ("certificate-authority", Text),
    ("certificate-authority-data", Bytes),
    ("proxy-url", Text),
    ("disable-compression", Flag),
    EXTENSIONS,
]);
const EXEC: Type = Object(&[
    ("command", Text),
    ("args", List(&Text)),
    ("env", List(&Object(&[("name", Name), ("value", Name)]))),
    ("apiVersion", Text),
    ("installHint", Text),
    ("provideClusterInfo", Flag),
    (INTERACTIVE_MODE, Text),
]);
const USER: Type = Object(&[
    ("client-certificate", Text),
    ("client-certificate-data", Bytes),
    ("client-key", Text),
    ("client-key-data", Bytes),
    ("token", Text),
    ("tokenFile", Text),
    ("as", Text),
    ("as-uid", Text),
    ("as-groups", List(&Text)),
    ("as-user-extra", Map(&List(&Text))),
    ("username", Text),
    ("password", Text),
    ("auth-provider", Object(&[("name", Name), ("config", Map(&Text))])),
    ("exec", EXEC),
    EXTENSIONS,
]);
const CONTEXT: Type = Object(&[("cluster", Name), ("user", Text), ("namespace", Text), EXTENSIONS]);
const CONFIG: Type = Object(&[
    ("kind", Text),
    ("apiVersion", Text),
    ("preferences", Object(&[("colors", Flag), EXTENSIONS])),
    ("clusters", List(&Object(&[("name", Name), ("cluster", CLUSTER)]))),
    ("users", List(&Object(&[("name", Name), ("user", USER)]))),
    ("contexts", List(&Object(&[("name", Name), ("context", CONTEXT)]))),
    ("current-context", Text),
    EXTENSIONS,
]);

pub(super) const INTERACTIVE_MODE: &str = "interactiveMode";
const GO_BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

/// Relative paths stay as they are.
pub fn parse(bytes: &[u8]) -> Result<Kubeconfig, ParseError> {
    let mut document = first_document(bytes)?;
    let is_unset_or =
        |field: &str, expected: &str| [&Value::Null, &json!(""), &json!(expected)].contains(&&document[field]);
    if !((document.is_null() || document.is_object())
        && is_unset_or("kind", "Config")
        && is_unset_or("apiVersion", "v1"))
    {
        return Err(ParseError::NotAKubeconfig);
    }
    normalize(&mut document, &CONFIG, "")?;
    for list in ["clusters", "users", "contexts"] {
        let mut seen = BTreeSet::new();
        let mut names = document[list].as_array().into_iter().flatten().flat_map(|entry| entry["name"].as_str());
        if let Some(name) = names.find(|name| !seen.insert(*name)) {
            return Err(ParseError::Duplicate(list, name.into()));
        }
    }
    into_kubeconfig(document)
}

/// `kube` has an enum for `interactiveMode`, while another value matters only in the user that is selected. Such a
/// value goes among the unknown fields.
fn into_kubeconfig(mut document: Value) -> Result<Kubeconfig, ParseError> {
    let take_unknown_mode = |user: &mut Value| {
        let exec = user.pointer_mut("/user/exec")?.as_object_mut()?;
        let is_known = matches!(exec.get(INTERACTIVE_MODE)?.as_str()?, "Never" | "IfAvailable" | "Always");
        if is_known { None } else { exec.remove(INTERACTIVE_MODE) }
    };
    let users = document.get_mut("users").and_then(Value::as_array_mut);
    let modes: Vec<_> = users.into_iter().flatten().map(take_unknown_mode).collect();
    let mut config: Kubeconfig = serde_json::from_value(document).map_err(|_| ParseError::NotAKubeconfig)?;
    for (user, mode) in config.auth_infos.iter_mut().zip(modes) {
        if let Some((exec, mode)) = user.auth_info.as_mut().and_then(|user| user.exec.as_mut()).zip(mode) {
            exec.other.insert(INTERACTIVE_MODE.into(), mode);
        }
    }
    Ok(config)
}

/// Checks the types under `value`, removes the fields that are unset, and turns any other null into a zero value.
fn normalize(value: &mut Value, expected: &Type, path: &str) -> Result<(), ParseError> {
    let mismatch = |expected| ParseError::Type { path: path.trim_start_matches('.').into(), expected };
    if value.is_null() {
        *value = match expected {
            Text | Name | Bytes => json!(""),
            List(_) => json!([]),
            Map(_) | Object(_) => json!({}),
            Flag | Any => return Ok(()),
        };
    }
    match (expected, value) {
        (Any, _) | (Text | Name, Value::String(_)) | (Flag, Value::Bool(_)) => {}
        (Text | Name, Value::Number(_) | Value::Bool(_)) => return Err(mismatch("a string; put it in quotes")),
        (Text | Name, _) => return Err(mismatch("a string")),
        (Flag, _) => return Err(mismatch("true or false, without quotes")),
        (Bytes, value) => {
            let bytes = match value.as_str() {
                Some(text) => GO_BASE64.decode(text.replace(['\r', '\n'], "")).ok(),
                None => Vec::deserialize(&*value).ok(),
            };
            *value =
                BASE64_STANDARD.encode(bytes.ok_or_else(|| mismatch("base64, with padding and no spaces"))?).into();
        }
        (List(item), Value::Array(items)) => {
            for (index, value) in items.iter_mut().enumerate() {
                normalize(value, item, &format!("{path}[{index}]"))?;
            }
        }
        (List(_), _) => return Err(mismatch("a list")),
        (Map(item), Value::Object(entries)) => {
            entries.values_mut().try_for_each(|value| normalize(value, item, &format!("{path}.*")))?;
        }
        (Object(fields), Value::Object(entries)) => {
            for (name, expected) in *fields {
                let (value, is_required) =
                    (entries.entry(*name).or_insert(Value::Null), matches!(expected, Name | Any));
                if is_required || !value.is_null() {
                    normalize(value, expected, &format!("{path}.{name}"))?;
                }
                if !is_required && (value.is_null() || value.as_str() == Some("")) {
                    entries.remove(*name);
                }
            }
        }
        (Map(_) | Object(_), _) => return Err(mismatch("a mapping")),
    }
    Ok(())
}
