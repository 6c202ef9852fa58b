//! The add-on renders in Rust what the agent chart renders.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use spokegate_tests::{Authority, Chart, eventually, ocm::*, tools};

use crate::fixture::*;

fn table(ca: &str) -> Result<BTreeMap<String, Value>> {
    let text = include_str!("rendering.yaml").replace("$BASE64_CA", &BASE64_STANDARD.encode(ca));
    Ok(serde_saphyr::from_str(&text.replace("$CA", &json!(ca).to_string()))?)
}

/// For the shared hub. Each cluster's identity is that of its set, merged over this one.
pub fn agent_values() -> Result<Value> {
    let rows = table("-")?.into_iter().filter(|(_, row)| row["agent"].is_object());
    let sets: Value = rows.map(|(name, row)| (name, row["agent"].clone())).collect();
    Ok(json!({"identity": {"deniedUsers": ["mallory"]}, "clusterSets": sets}))
}

/// By kind, namespace and name. Only the name of the installer, the digests and the syntax of the file may differ.
fn comparable<'a>(objects: impl Iterator<Item = &'a Value>) -> Result<BTreeMap<String, Value>> {
    let mut all = BTreeMap::new();
    for object in objects {
        let mut object = object.clone();
        for metadata in ["/metadata", "/spec/template/metadata"] {
            for key in
                ["labels/app.kubernetes.io~1managed-by", "annotations/checksum~1config", "annotations/checksum~1env"]
            {
                object.pointer_mut(&format!("{metadata}/{key}")).map(Value::take);
            }
        }
        if let Some(config) = object.pointer_mut("/data/config.yaml") {
            *config = serde_saphyr::from_str(config.as_str().context("config.yaml is not text")?)?;
        }
        let key = format!("{} {} {}", object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]);
        ensure!(all.insert(key, object).is_none(), "an object is there twice");
    }
    Ok(all)
}

#[tokio::test]
async fn each_manifest_work_equals_helm_template_of_the_agent_chart() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, rows) = (hub.api(), table(&Authority::new("proxy")?.pem)?);
    for (name, row) in &rows {
        register(api, name, true, json!({SET_LABEL: name})).await?;
        if row["config"].is_object() {
            hub.configure(name, row["config"].clone()).await?;
        }
    }
    for (name, row) in &rows {
        let work = eventually(&format!("{name} has its ManifestWork"), || async {
            let work = api.get(work_path(name)).await?;
            let hashes = &work["metadata"]["annotations"]["open-cluster-management.io/config-spec-hash"];
            ensure!(hashes.is_null() == row["config"].is_null(), "{}", api.get(addon_path(name)).await?["status"]);
            Ok(work)
        })
        .await?;
        let parts = [&row["agent"], &row["chart"]].into_iter().filter_map(Value::as_object);
        let mut values = Value::Object(parts.flatten().map(|(key, value)| (key.clone(), value.clone())).collect());
        if values["identity"]["deniedUsers"].is_null() {
            values["identity"]["deniedUsers"] = json!(["mallory"]);
        }
        let published = api.get("/api/v1/namespaces/spokegate/configmaps/spokegate-fleet-ca").await?;
        values["hub"] = json!({"addresses": [hub.fleet.tunnels_address], "ca": published["data"]["ca.crt"]});
        values["clusterName"] = json!(name);
        let namespace = row["config"]["agentInstallNamespace"].as_str().unwrap_or("spokegate-agent");
        let expected = comparable(Chart::Agent.render(namespace, &values).await?.objects.iter())?;

        let all: Vec<&Value> = manifests(&work).collect();
        let [first, rendered @ .., last] = &all[..] else { anyhow::bail!("too few manifests") };
        assert_eq!(**first, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
        assert_eq!(last["metadata"], json!({"namespace": namespace, "name": "spokegate-agent-identity"}));
        let actual = comparable(rendered.iter().copied())?;
        assert_eq!(Vec::from_iter(actual.keys()), Vec::from_iter(expected.keys()), "{name}");
        for (key, object) in &actual {
            ensure!(*object == expected[key], "{name}: {key} is\n{object}\nand the chart's is\n{}", expected[key]);
        }
        let policy = if namespace == "spokegate-agent" { "Foreground" } else { "SelectivelyOrphan" };
        assert_eq!(work["spec"]["deleteOption"]["propagationPolicy"], policy);
    }
    Ok(())
}

#[tokio::test]
async fn any_other_value_is_refused_by_name() -> Result<()> {
    for (ocm, named) in [
        (json!({"agentValues": {"access": {"roles": ["view"]}}}), "'roles'"),
        (json!({"agentValues": {"nodeSelector": {"a": "b"}}}), "'nodeSelector'"),
        (json!({"agentValues": {"clusterSets": {"prod": {"proxy": {}}}}}), "'proxy'"),
        (json!({"agentValues": {"identity": {"deniedGroup": ["a"]}}}), "'deniedGroup'"),
        (json!({"enabled": true, "labels": ["a/b", "a_b"]}), "reported.spokegate.io/a_b"),
    ] {
        let refusal = Chart::Hub.render("spokegate", &json!({"ocm": ocm})).await.err().context(named)?.to_string();
        ensure!(refusal.contains(named), "{refusal}");
    }
    Ok(())
}

#[test]
fn the_hub_chart_takes_each_section_as_the_agent_chart_does() -> Result<()> {
    let schema = |chart: &str| -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(
            tools::root().join(format!("charts/spokegate-{chart}/values.schema.json")),
        )?)?)
    };
    let (hub, mut agent) = (schema("hub")?, schema("agent")?);
    agent["properties"]["identity"]["properties"].as_object_mut().context("no identity")?.remove("unfilteredGroups");
    for (name, section) in hub["definitions"]["agentValuesOfSet"]["properties"].as_object().context("no values")? {
        assert_eq!(hub["properties"]["ocm"]["properties"]["agentValues"]["properties"][name], *section);
        let section = section["$ref"].as_str().and_then(|it| hub.pointer(&it[1..])).unwrap_or(section);
        // The agent chart has defaults for these.
        agent["properties"][name].as_object_mut().context("no such value")?.remove("required");
        assert_eq!(*section, agent["properties"][name], "{name}");
    }
    Ok(())
}
