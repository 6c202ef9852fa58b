//! OCM's CRDs. Ours only name the kinds; with OCM's programs, its own are used, which validate and prune.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{items, programs};
use crate::{ApiServer, eventually};

const KINDS: [(&str, &str, &str, &str); 8] = [
    ("cluster", "v1", "ManagedCluster", "Cluster"),
    ("cluster", "v1beta2", "ManagedClusterSet", "Cluster"),
    ("cluster", "v1beta2", "ManagedClusterSetBinding", "Namespaced"),
    ("cluster", "v1beta1", "Placement", "Namespaced"),
    ("addon", "v1alpha1", "ClusterManagementAddOn", "Cluster"),
    ("addon", "v1alpha1", "ManagedClusterAddOn", "Namespaced"),
    ("addon", "v1alpha1", "AddOnDeploymentConfig", "Namespaced"),
    ("work", "v1", "ManifestWork", "Namespaced"),
];

/// Installs those whose kind is `wanted`, and waits until they are served.
pub async fn install_crds(api: &ApiServer, wanted: impl Fn(&str) -> bool) -> Result<()> {
    let all = programs::folder().map_or_else(|| Ok(KINDS.map(own).into()), |folder| upstream(&folder.join("crds")))?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    for crd in all.iter().filter(|crd| wanted(&text(&crd["spec"]["names"]["kind"]))) {
        api.apply(crd.clone()).await?;
        let spec = &crd["spec"];
        let path = [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]].map(text).join("/");
        eventually("the CRD is served", || api.get(format!("/apis/{path}"))).await?;
    }
    Ok(())
}

fn own((group, version, kind, scope): (&str, &str, &str, &str)) -> Value {
    let (group, plural) = (format!("{group}.open-cluster-management.io"), format!("{}s", kind.to_lowercase()));
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut schema = json!({"type": "object", "properties": {"spec": any, "status": any}});
    if kind == "AddOnDeploymentConfig" {
        let namespace = json!({"type": "string", "default": "open-cluster-management-agent-addon"});
        schema["properties"]["spec"]["properties"] = json!({"agentInstallNamespace": namespace});
    }
    let version = json!({
        "name": version,
        "served": true,
        "storage": true,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

/// Each with its stored version only, so that it needs no conversion webhook, whose settings are Go templates.
fn upstream(folder: &Path) -> Result<Vec<Value>> {
    let files = fs::read_dir(folder).with_context(|| format!("copy OCM's CRDs to {}", folder.display()))?;
    let read = |file: std::io::Result<fs::DirEntry>| {
        let text = fs::read_to_string(file?.path())?;
        let lines: Vec<&str> = text.lines().filter(|line| !line.contains(": {{ .")).collect();
        let mut crd: Value = serde_saphyr::from_str(&lines.join("\n"))?;
        crd["spec"]["versions"] = items(&crd["spec"]["versions"]).filter(|it| it["storage"] == true).cloned().collect();
        crd["spec"]["conversion"] = json!({"strategy": "None"});
        crd["metadata"] = json!({"name": crd["metadata"]["name"], "annotations": crd["metadata"]["annotations"]});
        crd.as_object_mut().map(|fields| fields.remove("status"));
        Ok(crd)
    };
    files.map(read).collect()
}
