//! The chart's alerts and dashboard, in a real Prometheus that scrapes a live hub.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Chart, Client, Fleet, eventually, tools};

use crate::{of_kind, render};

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

    // An issuer that is down and a client CA bring their series about.
    let fleet = Fleet::builder().clusters(0).start_api_servers().await?;
    let issuer = json!({"url": format!("https://{}", fleet.free_address()?), "audiences": ["gateway"]});
    let jwt = json!([{"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": ""}}}]);
    let source = json!({"kind": "ConfigMap", "namespace": "kube-system", "name": "extension-apiserver-authentication", "key": "client-ca-file"});
    fleet.hub.configure(json!({"authentication": {"jwt": jwt}, "clientCA": {"sources": [source]}})).await?;
    fleet.install_hub().await?;
    fleet.add_cluster_on("loopback", &fleet.hub_api).await?;
    fleet.join("loopback").await?;

    let hub =
        json!({"job_name": "spokegate-hub", "static_configs": [{"targets": [fleet.hub.pod(0).addresses.health]}]});
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [fleet.file("alerts.yaml", alerts.to_string())?],
        "scrape_configs": [hub],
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
                // A panel always has something to show, where an alert's expression should find nothing.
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
    eventually("Prometheus has evaluated every alert", || async {
        let rules = prometheus.get("/api/v1/rules").send().await?.ok()?;
        let sound = find(&rules, "health").iter().filter(|(health, _)| *health == "ok").count();
        ensure!(sound == find(alerts, "alert").len(), "{rules}");
        Ok(())
    })
    .await
}
