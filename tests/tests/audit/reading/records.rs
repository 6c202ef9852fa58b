//! `spokegate audit`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{FLEET, person::Person};

const SECRET: &str = "/api/v1/namespaces/demo/secrets/db";

async fn auditor(fleet: &Fleet, account: &str) -> Result<Person> {
    let auditor = Person::new(fleet, account).await?;
    auditor.bind(fleet, "spokegate-auditor", ["list", "auditrecords", ""]).await?;
    Ok(auditor)
}

/// Until a search finds this many records.
async fn found(reader: &Person, terms: &[&str], count: usize) -> Result<Vec<Value>> {
    eventually(&format!("{terms:?} finds {count} records"), || async {
        let records = reader.json(&[&["audit"], terms].concat()).await?;
        ensure!(records.len() == count, "{records:?}");
        Ok(records)
    })
    .await
}

#[tokio::test]
async fn an_auditor_finds_who_touched_a_secret_and_that_search_is_a_record_too() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (auditor, bob) = (auditor(fleet, "finder").await?, Person::new(fleet, "found").await?);
    bob.client.get(format!("/cluster1{SECRET}")).send().await?;
    bob.client.request("DELETE", format!("/cluster1{SECRET}")).send().await?;
    bob.client.get("/cluster1/apis/apps/v1/namespaces/shop/deployments/db").send().await?;
    found(&auditor, &["--user", &bob.name], 4).await?;

    let terms = ["--user", &bob.name, "--resource", "secrets", "--name", "db", "--since", "30d"];
    let records = found(&auditor, &terms, 3).await?;
    let mut seen: Vec<_> =
        records.iter().map(|it| format!("{} {}", it["verb"], it["stage"]).replace('"', "")).collect();
    seen.sort();
    assert_eq!(seen, ["delete end", "delete start", "get end"]);
    let table = auditor.cli.run(["audit"].iter().chain(&terms)).await?;
    ensure!(table.lines().count() == 3 && table.matches("secrets    demo/db   403").count() == 2, "{table}");
    for (more, count) in [
        (["--verb", "delete"], 2),
        (["--resource", "deployments"], 1),
        (["--in-namespace", "shop"], 1),
        (["--cluster", "elsewhere"], 0),
        (["--until", "1d"], 0),
    ] {
        found(&auditor, &[&["--user", bob.name.as_str()][..], &more[..]].concat(), count).await?;
    }
    let mistake = auditor.cli.fails(["audit", "--since", "last month"]).await?;
    ensure!(mistake.contains("since takes"), "{mistake}");

    let sent = format!("user={}&resource=secrets&name=db&since=30d", bob.name);
    eventually("the search is audited", || async {
        let searches = auditor.json(&["audit", "--user", &auditor.name, "--resource", "auditrecords"]).await?;
        let has = |stage: &str| searches.iter().any(|it| it["fieldSelector"] == sent && it["stage"] == stage);
        ensure!(has("start") && has("end"), "{searches:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn resource_names_narrow_a_search_to_those_clusters_and_no_right_is_a_recorded_refusal() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (auditor, bob) = (auditor(fleet, "unnarrowed").await?, Person::new(fleet, "traveller").await?);
    let owner = Person::new(fleet, "narrowed").await?;
    owner.grant(fleet, ["list", "auditrecords", "cluster1"]).await?;
    owner.grant(fleet, ["list", "auditrecords", "deleted"]).await?;
    for url in ["/cluster1/version", "/deleted/version", "/other/version", "/_fleet/clusters"] {
        bob.client.get(url).send().await?;
    }
    found(&auditor, &["--user", &bob.name], 4).await?;

    assert_eq!(found(&owner, &["--user", &bob.name], 1).await?[0]["cluster"], "cluster1");
    let notice = owner.cli.output(["audit", "--user", &bob.name]).await?.stderr;
    ensure!(notice.contains("only the clusters that you may read: cluster1."), "{notice}");
    assert_eq!(found(&owner, &["--user", &bob.name, "--cluster", "deleted"], 1).await?[0]["cluster"], "deleted");
    let refusal = owner.cli.fails(["audit", "--cluster", "cluster1,other"]).await?;
    ensure!(refusal.contains("403") && refusal.contains("for the cluster \"other\""), "{refusal}");
    owner.client.get("/_fleet/recordings").send().await?.status_message(403)?;

    let refusal = bob.cli.fails(["audit", "--user", &bob.name]).await?;
    ensure!(refusal.contains("\"list\" on auditrecords.spokegate.io"), "{refusal}");
    let attempt = found(&auditor, &["--user", &bob.name, "--resource", "auditrecords"], 2).await?;
    assert!(attempt.iter().any(|record| record["status"] == 403));
    Ok(())
}

#[tokio::test]
async fn rule_16_a_lock_beats_an_auditors_right_and_one_with_a_selector_hides_its_clusters() -> Result<()> {
    let fleet = FLEET.get().await?;
    let auditor = auditor(fleet, "locked-out").await?;
    auditor.client.get("/cluster1/version").send().await?;
    found(&auditor, &["--user", &auditor.name, "--cluster", "cluster1"], 1).await?;
    auditor.client.get("/_fleet/audit").header("impersonate-user", "alice").send().await?.status_message(403)?;
    fleet.client().get("/_fleet/audit").send().await?.status_message(401)?;

    let lock = async |spec: Value| {
        let (version, metadata) = ("spokegate.io/v1alpha1", json!({"name": "locked-auditor"}));
        fleet.hub_api.apply(json!({"apiVersion": version, "kind": "Lock", "metadata": metadata, "spec": spec})).await
    };
    let is_refused = async |url: &str| {
        let check = || async {
            let message = auditor.client.get(url).send().await?.status_message(403)?;
            ensure!(message.contains("locked-auditor"), "{message}");
            Ok(())
        };
        eventually(&format!("{url} is refused"), check).await
    };
    let unlabelled = json!({"matchExpressions": [{"key": "never-set", "operator": "DoesNotExist"}]});
    lock(json!({"users": [auditor.name], "clusterSelector": unlabelled})).await?;
    for url in ["/_fleet/audit", "/_fleet/audit?cluster=cluster1", "/_fleet/recordings"] {
        is_refused(url).await?;
    }
    auditor.client.get("/_fleet/streams").send().await?.ok()?;
    lock(json!({"users": [auditor.name]})).await?;
    is_refused("/_fleet/streams").await
}

#[tokio::test]
async fn a_callers_text_forges_no_line_and_drives_no_terminal() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (auditor, bob) = (auditor(fleet, "careful").await?, Person::new(fleet, "odd-names").await?);
    let name = "a\"}\n2027 alice \u{1b}]52;c;eA==\u{7}\u{9b}6n\u{202e}";
    let encoded: String = name.bytes().map(|byte| format!("%{byte:02x}")).collect();
    bob.client.get(format!("/cluster1/api/v1/nodes/{encoded}")).send().await?;
    assert_eq!(found(&auditor, &["--user", &bob.name, "--name", name], 1).await?[0]["name"], name);
    for (format, lines) in [(&[][..], 2), (&["-o", "json"], 1)] {
        let printed = auditor.cli.run(["audit", "--user", &bob.name].iter().chain(format)).await?;
        ensure!(printed.chars().all(|c| matches!(c, ' '..='~' | '\n')), "{printed:?}");
        assert_eq!(printed.lines().count(), lines, "{printed}");
    }
    Ok(())
}
