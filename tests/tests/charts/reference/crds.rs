//! The fields on the CRD page are generated from the definitions that the hub chart installs.

use std::fmt::Write;

use anyhow::{Context, Result};
use serde_json::Value;
use spokegate_tests::Chart;

use super::{cell, check_generated};
use crate::{folder, read_yaml};

/// A row for each field under `schema`, except for an object with no description beyond its fields.
fn write_rows(table: &mut String, path: &str, schema: &Value) -> Result<()> {
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let code = |value: &Value| format!("`{}`", value.to_string().trim_matches('"'));
        let kind = match field["enum"].as_array() {
            Some(choices) => choices.iter().filter(|it| !it.is_null()).map(code).collect::<Vec<_>>().join(", "),
            None => field["type"].as_str().with_context(|| format!("{path} has no type"))?.into(),
        };
        let default = match &field["default"] {
            Value::Null if required.contains(&name.as_str().into()) => "required".into(),
            Value::Null => String::new(),
            default => code(default),
        };
        let meaning = cell(field["description"].as_str().unwrap_or_default());
        if kind != "object" || !(default.is_empty() && meaning.is_empty()) {
            writeln!(table, "| `{path}` | {kind} | {default} | {meaning} |")?;
        }
        write_rows(table, &path, field)?;
    }
    Ok(())
}

#[test]
fn the_crd_page_matches_the_charts_crds() -> Result<()> {
    let mut text = String::new();
    let ours = ["spokes", "accesspolicies", "accessrequests", "locks"].map(|plural| format!("files/{plural}.yaml"));
    for file in ours.into_iter().chain(["crds/managedproxyserviceresolvers.yaml".into()]) {
        let spec = &read_yaml(folder(Chart::Hub).join(file))?["spec"];
        let schema = &spec["versions"][0]["schema"]["openAPIV3Schema"];
        let [kind, group, version, purpose] =
            [&spec["names"]["kind"], &spec["group"], &spec["versions"][0]["name"], &schema["description"]]
                .map(|value| value.as_str().unwrap_or_default());
        writeln!(text, "\n## {kind}\n\n`{group}/{version}`. {purpose}\n")?;
        writeln!(text, "| Field | Type | Default | Meaning |\n|---|---|---|---|")?;
        for part in ["spec", "status"] {
            write_rows(&mut text, part, &schema["properties"][part])?;
        }
    }
    check_generated("crds.md", &text)
}
