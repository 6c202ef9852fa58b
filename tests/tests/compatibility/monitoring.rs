//! Metrics, alerts and audit records, which dashboards, routes and log queries name.

use std::fs;

use anyhow::{Context, Result};
use serde_json::Value;
use spokegate_tests::*;

use crate::{
    fixture::FIXTURE,
    released::{RELEASED, column},
};

#[tokio::test]
async fn every_metric_is_served_with_its_type_and_labels() -> Result<()> {
    let (released, fleet) = (RELEASED.get().await?, &FIXTURE.get().await?.fleet);
    let page = released.read("docs/metrics.md")?;
    let rows = Markdown(page.split("\n## ").next().unwrap_or_default()).rows();
    for (role, pod) in [("hub", fleet.hub.pod(0)), ("agent", fleet.cluster("loopback").agent.pod(0))] {
        let rows: Vec<_> = rows.iter().filter(|row| [role, "both"].contains(&row[1].0)).collect();
        let names: Vec<String> = rows.iter().map(|row| format!("spokegate_{}", row[0].0.trim_matches('`'))).collect();
        eventually("each metric has a sample", || async {
            fleet.client().token(fleet.alice()).get("/loopback/version").send().await?.ok()?;
            let text = pod.metrics().await?;
            released.check_kept(&format!("metrics of the {role}"), &names, |name| {
                let row = rows[names.iter().position(|it| it == name).expect("it is one of them")];
                let has_labels = |line: &str| row[3].code_spans().all(|label| line.contains(&format!("{label}=\"")));
                text.contains(&format!("# TYPE {} {}\n", name.trim_end_matches("_total"), row[2].0))
                    && text.lines().any(|line| line.starts_with(name) && has_labels(line))
            })
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn every_alert_is_there() -> Result<()> {
    const FILE: &str = "charts/spokegate-hub/files/alerts.yaml";
    let names = |text: String| -> Vec<String> {
        text.lines().filter_map(|line| line.trim_start().strip_prefix("- alert: ")).map(String::from).collect()
    };
    let (released, now) = (RELEASED.get().await?, names(fs::read_to_string(tools::root().join(FILE))?));
    released.check_kept("alerts", names(released.read(FILE)?), |name| now.iter().any(|it| it == name))
}

#[tokio::test]
async fn audit_records_have_every_field() -> Result<()> {
    let (released, fleet) = (RELEASED.get().await?, &FIXTURE.get().await?.fleet);
    let page = released.read("docs/operations.md")?;
    let section = Markdown(&page).section("The audit log")?;
    let example: Value = serde_json::from_str(section.blocks().next().context("no example")?.1)?;

    let alice = fleet.client().token(fleet.alice());
    alice.get("/loopback/api/v1/namespaces/demo/pods").header("audit-id", "example").send().await?.ok()?;
    let refused = alice.get("/loopback/api/v1/namespaces/demo/services/hidden:80/proxy-service");
    refused.header("audit-id", "refused").send().await?.status_message(403)?;
    alice
        .get("/loopback/api")
        .header("impersonate-user", "bob")
        .header("audit-id", "as")
        .send()
        .await?
        .status_message(403)?;
    let records = eventually("the three requests are in the audit log", || async {
        let log = fleet.hub.pod(0).envoy.stdout();
        let all = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let find = |id: &str| all.iter().find(|record| record["auditID"] == id).cloned().context("one is missing");
        Ok([find("example")?, find("refused")?, find("as")?])
    })
    .await?;

    let has_the_type = |name: &str| std::mem::discriminant(&records[0][name]) == std::mem::discriminant(&example[name]);
    released.check_kept(
        "fields of the example record",
        example.as_object().context("no object")?.keys(),
        has_the_type,
    )?;
    released.check_kept("audit fields", column(section, 0), |name| records.iter().any(|it| it.get(name).is_some()))
}
