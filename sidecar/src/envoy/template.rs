//! The YAML files of `envoy/`, filled in with typed values. No text is pasted, so none can become syntax.

use serde_json::{Map, Value};

/// `template!("cluster", {"name": name})` is `envoy/cluster.yaml`, with each scalar `$name` replaced.
macro_rules! template {
    ($file:literal, $values:tt) => {{
        static PARSED: std::sync::LazyLock<serde_json::Value> = std::sync::LazyLock::new(|| {
            serde_saphyr::from_str(include_str!(concat!("../../../envoy/", $file, ".yaml")))
                .expect("the tests parse every embedded template")
        });
        $crate::envoy::template::fill(&PARSED, &serde_json::json!($values))
    }};
}
pub(super) use template;

/// A field or item whose value is null goes.
pub(super) fn fill(template: &Value, values: &Value) -> Value {
    match template {
        Value::String(text) => match text.strip_prefix('$') {
            Some(name) => values.get(name).unwrap_or_else(|| panic!("no value for {text} in a template")).clone(),
            None => template.clone(),
        },
        Value::Array(items) => items.iter().map(|item| fill(item, values)).filter(|item| !item.is_null()).collect(),
        Value::Object(fields) => {
            let filled = fields.iter().map(|(key, value)| (key.clone(), fill(value, values)));
            filled.filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>().into()
        }
        _ => template.clone(),
    }
}

/// The fields of two objects in one.
pub(super) fn merged(mut base: Value, more: Value) -> Value {
    if let (Some(base), Value::Object(more)) = (base.as_object_mut(), more) {
        base.extend(more);
    }
    base
}
