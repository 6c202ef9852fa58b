//! Renders the YAML templates in `envoy/` with typed values. No text is interpolated, so none can inject syntax.

use serde_json::{Map, Value};

/// `template!("cluster", {"name": name})` is `envoy/cluster.yaml`, with each scalar `$name` replaced.
#[macro_export]
macro_rules! template {
    ($file:literal, $values:tt) => {{
        static PARSED: std::sync::LazyLock<serde_json::Value> = std::sync::LazyLock::new(|| {
            $crate::template::parse(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../envoy/", $file, ".yaml")))
        });
        $crate::template::fill(&PARSED, &serde_json::json!($values))
    }};
}

pub fn parse(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).expect("the tests parse every embedded template")
}

/// Substitutes the placeholders. A field or item whose value is null is omitted.
pub fn fill(template: &Value, values: &Value) -> Value {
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

/// A shallow merge of two objects.
pub fn merged(mut base: Value, overlay: Value) -> Value {
    if let (Some(base), Value::Object(overlay)) = (base.as_object_mut(), overlay) {
        base.extend(overlay);
    }
    base
}
