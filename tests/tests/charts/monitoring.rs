//! What an operator watches: the chart's alerts, dashboard and audit log, and the manual's list of metrics.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Chart, Client, Fleet, SharedFleet, eventually, tools};

use crate::{
    of_kind,
    reference::{cell, check_generated},
    render,
};

/// An unreachable issuer, a client CA and an offline cluster make their series appear.
static FLEET: SharedFleet = SharedFleet::with_setup(|| {
    Box::pin(async {
        let fleet = Fleet::builder().clusters(0).start_api_servers().await?;
        let issuer = json!({"url": format!("https://{}", fleet.free_address()?), "audiences": ["gateway"]});
        let jwt = json!([{"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": ""}}}]);
        let source = json!({"kind": "ConfigMap", "namespace": "kube-system", "name": "extension-apiserver-authentication", "key": "client-ca-file"});
        fleet.hub.configure(json!({"authentication": {"jwt": jwt}, "clientCA": {"sources": [source]}})).await?;
        fleet.install_hub().await?;
        fleet.add_cluster_on("loopback", &fleet.hub_api).await?;
        let offline = fleet.add_cluster_on("offline", &fleet.hub_api).await?;
        tokio::try_join!(fleet.join("loopback"), fleet.join("offline"))?;
        offline.agent.pod(0).kill();
        Ok(fleet)
    })
});

/// Each `spokegate_...` of an expression, with its `{...}` if it has one.
fn selectors(expression: &str) -> impl Iterator<Item = &str> {
    expression.match_indices("spokegate_").map(|(start, _)| {
        let rest = &expression[start..];
        let name = rest.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(rest.len());
        let labels = rest[name..].strip_prefix('{').and_then(|labels| labels.find('}')).map_or(0, |end| end + 2);
        &rest[..name + labels]
    })
}

/// The strings under `key` of the mappings in `value`, at any depth, each with its mapping.
fn find<'a>(value: &'a Value, key: &str) -> Vec<(&'a str, &'a Value)> {
    let items = value.as_array().into_iter().flatten();
    let fields = value.as_object().into_iter().flat_map(|mapping| mapping.values());
    let own = value[key].as_str().map(|text| (text, value));
    own.into_iter().chain(items.chain(fields).flat_map(|inner| find(inner, key))).collect()
}

#[tokio::test]
async fn every_metric_and_label_that_alerts_and_dashboard_name_exists() -> Result<()> {
    let manifests =
        render(Chart::Hub, json!({"prometheusRule": {"enabled": true}, "dashboard": {"enabled": true}})).await?;
    let alerts = &of_kind(&manifests, "PrometheusRule")[0]["spec"];
    let dashboard =
        find(&Value::from(manifests.objects.clone()), "spokegate.json").first().map(|(text, _)| text.to_string());
    let dashboard: Value = serde_json::from_str(&dashboard.context("no dashboard")?)?;

    let fleet = FLEET.get().await?;
    // One job for hub and agent, as scraping by annotation gives.
    let (hub, agent) = (fleet.hub.pod(0).addresses, fleet.cluster("loopback").agent.pod(0).addresses);
    let targets = [hub.health, hub.fleet_health, agent.health];
    let pods = json!({"job_name": "kubernetes-pods", "static_configs": [{"targets": targets}]});
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [fleet.file("alerts.yaml", alerts.to_string())?],
        "scrape_configs": [pods],
    });
    let address = fleet.free_address()?;
    let args = [
        format!("--config.file={}", fleet.file("prometheus.yaml", config.to_string())?.display()),
        format!("--storage.tsdb.path={}", fleet.path("prometheus").display()),
        format!("--web.listen-address={address}"),
    ];
    let process = fleet.spawn("prometheus", &tools::pinned("prometheus")?, args)?;
    let prometheus = Client::plain(address);
    let query = async |expression: &str| {
        let mut url = reqwest::Url::parse("http://prometheus/api/v1/query")?;
        url.query_pairs_mut().append_pair("query", &expression.replace("$__rate_interval", "1m"));
        let mut answer =
            prometheus.get(format!("{}?{}", url.path(), url.query().unwrap_or_default())).send().await?.ok()?;
        let labels = answer.pointer_mut("/data/result/0/metric").map(Value::take);
        labels.with_context(|| format!("{expression} finds nothing"))
    };

    process
        .wait_for("has every series", || async {
            fleet.client().token(fleet.alice()).get("/loopback/version").send().await?.ok()?;
            for (expression, owner) in [find(alerts, "expr"), find(&dashboard, "expr")].concat() {
                for selector in selectors(expression) {
                    query(selector).await?;
                }
                // A panel's query must return data, whereas an alert's expression should return none.
                let labels = query(if owner["alert"].is_null() {
                    expression
                } else {
                    selectors(expression).next().context("no metric")?
                })
                .await?;
                let text = format!("{}{}", owner["legendFormat"], owner["annotations"]);
                for label in text.split("{{").skip(1).filter_map(|rest| rest.split("}}").next()) {
                    let label = label.trim().trim_start_matches("$labels.");
                    ensure!(label == "$value" || labels[label].is_string(), "{expression} has no label {label}");
                }
            }
            Ok(())
        })
        .await?;
    assert_eq!(query("spokegate_spoke_unready").await?["spoke"], "offline");
    let replicas = find(&dashboard, "expr").into_iter().find(|(expression, _)| expression.contains("spokegate_ready"));
    query(&format!("{} == 1", replicas.context("no panel counts the replicas")?.0)).await?;
    eventually("Prometheus has evaluated every alert", || async {
        let rules = prometheus.get("/api/v1/rules").send().await?.ok()?;
        let sound = find(&rules, "health").iter().filter(|(health, _)| *health == "ok").count();
        ensure!(sound == find(alerts, "alert").len(), "{rules}");
        Ok(())
    })
    .await
}

#[derive(Default)]
struct Metric {
    kind: String,
    help: String,
    labels: BTreeSet<String>,
    has_samples: bool,
}

/// The families of an OpenMetrics text. Each begins with its `HELP` line.
fn metrics(text: &str) -> Result<BTreeMap<&str, Metric>> {
    let mut metrics = BTreeMap::new();
    for family in text.split("# HELP ").skip(1) {
        let mut lines = family.lines();
        let (name, help) = lines.next().and_then(|line| line.split_once(' ')).context("no help")?;
        let kind = lines.next().and_then(|line| line.rsplit(' ').next()).context("no type")?;
        let mut metric = Metric { kind: kind.into(), help: help.into(), ..Metric::default() };
        for sample in lines.filter(|line| !line.starts_with('#')) {
            let labels = sample.split_once('{').map_or("", |(_, labels)| labels).split("\",");
            let keys = labels.filter_map(|label| Some(label.split_once('=')?.0));
            metric.labels.extend(keys.filter(|key| *key != "le").map(|key| format!("`{key}`")));
            metric.has_samples = true;
        }
        metrics.insert(name, metric);
    }
    Ok(metrics)
}

#[tokio::test]
async fn the_metrics_page_matches_the_served_metrics() -> Result<()> {
    let fleet = FLEET.get().await?;
    let table = eventually("each of the hub's metrics has a sample", || async {
        fleet.client().token(fleet.alice()).get("/loopback/version").send().await?.ok()?;
        let texts = (fleet.hub.pod(0).metrics().await?, fleet.cluster("loopback").agent.pod(0).metrics().await?);
        let (mut hub, mut agent) = (metrics(&texts.0)?, metrics(&texts.1)?);
        let fleet_api = fleet.hub.pod(0).fleet_metrics().await?;
        hub.extend(metrics(&fleet_api)?.into_iter().filter(|(name, _)| name.starts_with("spokegate_fleet_api_")));
        // An agent declares all of Envoy's families, also those that only a hub fills.
        agent.retain(|_, metric| metric.has_samples);
        let mut table = "\n| `spokegate_` | On | Type | Labels | Is |\n|---|---|---|---|---|\n".to_owned();
        for (name, Metric { kind, help, labels, has_samples }) in agent.iter().chain(&hub).collect::<BTreeMap<_, _>>() {
            ensure!(*has_samples, "{name} has none");
            let on = match (hub.contains_key(name), agent.contains_key(name)) {
                (true, true) => "both",
                (true, false) => "hub",
                (false, _) => "agent",
            };
            let name = name.strip_prefix("spokegate_").with_context(|| format!("{name} lacks the prefix"))?;
            let total = if kind == "counter" { "_total" } else { "" };
            let labels = Vec::from_iter(labels.iter().cloned()).join(", ");
            writeln!(table, "| `{name}{total}` | {on} | {kind} | {labels} | {} |", cell(help))?;
        }
        Ok(table)
    })
    .await?;
    check_generated("metrics.md", &table)
}

/// The harness starts its Envoys with flags of its own, so no fleet test would notice.
#[tokio::test]
async fn the_audit_log_is_flushed_within_a_second() -> Result<()> {
    let manifests = render(Chart::Hub, json!({})).await?;
    let command = &of_kind(&manifests, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["command"];
    ensure!(command.to_string().contains(r#""--file-flush-interval-msec","1000""#), "{command}");
    Ok(())
}
