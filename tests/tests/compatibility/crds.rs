//! The fields of the CRDs, and the reasons that programs match on.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::released::{RELEASED, column};

/// What a client may rely on: each field with its type, default and choices, and whether it is optional.
fn guarantees(schema: &Value, path: &str, into: &mut BTreeSet<String>) {
    into.insert(format!("{path}: {}", schema["type"]));
    into.extend(schema.get("default").map(|default| format!("{path} defaults to {default}")));
    into.extend(schema["enum"].as_array().into_iter().flatten().map(|choice| format!("{path} takes {choice}")));
    if let Some(fields) = schema["properties"].as_object() {
        into.insert(format!("{path} requires {}", schema["required"]));
        fields.iter().for_each(|(name, field)| guarantees(field, &format!("{path}.{name}"), into));
    }
    if let Some(items) = schema.get("items") {
        guarantees(items, &format!("{path}[]"), into);
    }
}

async fn crd_guarantees(charts: &Path) -> Result<BTreeSet<String>> {
    let mut all = BTreeSet::new();
    let manifests = Chart::Hub.render_from(charts, "spokegate", &json!({})).await?;
    for crd in manifests.objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
        let name = crd["metadata"]["name"].as_str().context("no name")?;
        for version in crd["spec"]["versions"].as_array().into_iter().flatten().filter(|it| it["served"] == true) {
            let path = format!("{name}/{}", version["name"].as_str().unwrap_or_default());
            guarantees(&version["schema"]["openAPIV3Schema"], &path, &mut all);
        }
    }
    Ok(all)
}

#[tokio::test]
async fn every_field_is_there_with_its_type_default_and_choices() -> Result<()> {
    let released = RELEASED.get().await?;
    let now = crd_guarantees(&tools::root().join("charts")).await?;
    released.check_kept("parts of the CRDs", crd_guarantees(&released.path("charts")).await?, |it| now.contains(it))
}

/// The Rust source under `path`, without comments and tests.
fn source(path: &Path) -> Result<String> {
    match path.extension() {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => Ok(String::new()),
        _ if path.is_dir() => fs::read_dir(path)?.map(|entry| source(&entry?.path())).collect(),
        Some(extension) if extension == "rs" => {
            let text = fs::read_to_string(path)?;
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default().split_inclusive('\n');
            Ok(code.filter(|line| !line.trim_start().starts_with("//")).collect())
        }
        _ => Ok(String::new()),
    }
}

/// Other tests produce each state, on a fleet of its own. This one only detects a change of spelling.
#[tokio::test]
async fn every_condition_reason_and_cause_keeps_its_spelling() -> Result<()> {
    let released = RELEASED.get().await?;
    let source = source(&tools::root().join("sidecar"))?;
    let words: BTreeSet<&str> = source.split(|letter: char| !letter.is_ascii_alphanumeric()).collect();
    for (page, title, index) in [
        ("crds", "Conditions of a Spoke", 0),
        ("crds", "Conditions of a Spoke", 1),
        ("crds", "The condition of a resolver", 0),
        ("troubleshooting", "Events", 0),
        ("troubleshooting", "The doctor's causes", 0),
    ] {
        let page = released.read(&format!("docs/{page}.md"))?;
        let names = column(Markdown(&page).section(title)?, index);
        released.check_kept(&format!("names under {title:?}"), names, |name| words.contains(name))?;
    }
    Ok(())
}
