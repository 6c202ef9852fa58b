//! Helm values, the manual's examples of them, and `helm upgrade` from the released charts.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_api::settings::{AgentSettings, HubSettings};
use spokegate_tests::*;

use crate::released::{RELEASED, Released, column};

const CHARTS: [(Chart, &str); 2] = [(Chart::Hub, "spokegate-hub"), (Chart::Agent, "spokegate-agent")];

fn pointer(name: &str) -> String {
    format!("/{}", name.replace('.', "/"))
}

/// The chart renders `values`, except those listed as removed, and the sidecar accepts the result.
async fn check_accepted(released: &Released, chart: Chart, mut values: Value) -> Result<()> {
    for path in released.removed().map(pointer) {
        let (parent, key) = path.rsplit_once('/').context("no slash")?;
        values.pointer_mut(parent).and_then(Value::as_object_mut).map(|parent| parent.remove(key));
    }
    if chart == Chart::Agent && values["clusterName"].as_str().is_none_or(str::is_empty) {
        values["clusterName"] = json!("cluster1");
    }
    let config = tempfile::NamedTempFile::new()?;
    fs::write(&config, chart.render("spokegate", &values).await.with_context(|| values.to_string())?.config()?)?;
    match chart {
        Chart::Hub => spokegate_api::settings::load::<HubSettings>(config.path()).map(drop)?,
        Chart::Agent => spokegate_api::settings::load::<AgentSettings>(config.path()).map(drop)?,
    }
    Ok(())
}

#[tokio::test]
async fn every_value_is_there_with_its_default() -> Result<()> {
    let released = RELEASED.get().await?;
    let page = released.read("docs/values.md")?;
    for (chart, name) in CHARTS {
        let file = format!("charts/{name}/values.yaml");
        let before: Value = serde_saphyr::from_str(&released.read(&file)?)?;
        let now: Value = serde_saphyr::from_str(&fs::read_to_string(tools::root().join(file))?)?;
        let names = column(Markdown(&page).section(name)?, 0);
        released.check_kept(&format!("values of {name}"), &names, |name| now.pointer(&pointer(name)).is_some())?;
        let has_changed =
            |name: &&str| now.pointer(&pointer(name)).is_some_and(|it| before.pointer(&pointer(name)) != Some(it));
        let unlisted: Vec<_> =
            names.into_iter().filter(has_changed).filter(|it| !released.has_new_default(it)).collect();
        ensure!(unlisted.is_empty(), "CHANGELOG.md does not list the new defaults of {unlisted:?}");
        // As for someone who keeps a copy of the whole file.
        check_accepted(released, chart, before).await?;
    }
    Ok(())
}

#[tokio::test]
async fn every_example_of_values_is_accepted() -> Result<()> {
    let released = RELEASED.get().await?;
    for (chart, name) in CHARTS {
        let mut examples = Vec::new();
        for page in released.manual()? {
            examples.extend(Markdown(&page).blocks().filter_map(|(language, text)| match language {
                "yaml" if text.trim_start().starts_with(&format!("# {name}\n")) => Some(text.to_owned()),
                "sh" if text.contains(&format!("charts/{name}")) => {
                    Some(text.split_once("<<'EOF'\n")?.1.split_once("EOF\n")?.0.to_owned())
                }
                _ => None,
            }));
        }
        ensure!(!examples.is_empty(), "found no example of {name} in the last release's manual");
        // The release's own tests set each value that its manual has no example of.
        examples.push(released.read(&format!("tests/tests/charts/{}.yaml", name.replace("spokegate", "everything")))?);
        for example in examples {
            check_accepted(released, chart, serde_saphyr::from_str(&example)?).await?;
        }
    }
    Ok(())
}

/// Helm patches objects in place, so a changed selector or `roleRef` fails here and in no rendering.
#[tokio::test]
async fn the_manuals_helm_upgrade_works_on_the_released_charts() -> Result<()> {
    let (released, sandbox) = (RELEASED.get().await?, Sandbox::new(None)?);
    let etcd = Etcd::start(&sandbox)?;
    // One API server is both hub and managed cluster, and its context has the name that the manual uses.
    let api = ApiServer::launch(&sandbox, &etcd, "cluster1", ApiOptions::default()).await?;
    let helm = Tool::new(tools::pinned("helm")?).env("KUBECONFIG", &api.kubeconfig);
    let agent = json!({"clusterName": "cluster1", "joinBundle": "spent", "proxy": {"httpsProxy": "http://me:secret@proxy.example:3128"}});
    for (name, namespace, values) in
        [("spokegate-hub", "spokegate", json!({})), ("spokegate-agent", "spokegate-agent", agent)]
    {
        let chart = released.path(&format!("charts/{name}"));
        let install = ["install", name, &chart.to_string_lossy(), "-n", namespace, "--create-namespace", "-f", "-"];
        helm.clone().stdin(values.to_string()).run(install).await?;
    }

    let page = released.read("docs/install.md")?;
    let (_, commands) = Markdown(&page).section("Upgrade")?.blocks().next().context("no commands")?;
    // No kubelet runs here, so no pod would get ready.
    let script = format!("cd \"$0\"\nPATH=$1:$PATH\n{}", commands.replace(" --wait", ""));
    let shell = Tool::new("/bin/sh").env("KUBECONFIG", &api.kubeconfig).args(["-e", "-c", &script]);
    shell.args([tools::root(), &tools::tools_dir().join("env/bin")]).run([""; 0]).await?;

    let releases: Vec<Value> = serde_json::from_str(&helm.run(["list", "-A", "-o", "json"]).await?)?;
    ensure!(releases.len() == 2 && releases.iter().all(|it| it["revision"] == "2"), "{releases:?}");
    let config_maps = api.get("/api/v1/namespaces/spokegate-agent/configmaps").await?.to_string();
    ensure!(!config_maps.contains("me:secret"), "the upgrade leaves the proxy's password in a ConfigMap");
    Ok(())
}
