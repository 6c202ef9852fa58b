//! What the store has of a request, and who can read it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Fleet, Tool, eventually, tools};

use crate::FLEET;

const SECRETS: &str = "/cluster1/api/v1/namespaces/demo/secrets";

/// The stored records whose `key` is `value`, once there are `count`.
async fn stored(fleet: &Fleet, key: &str, value: impl Into<Value>, count: usize) -> Result<Vec<Value>> {
    let value = value.into();
    eventually("the records are stored", || async {
        let mut records = fleet.stored_records()?;
        records.retain(|record| record[key] == value);
        ensure!(records.len() == count, "{records:?}");
        records.sort_by_key(|record| record["stage"] != "start");
        Ok(records)
    })
    .await
}

#[tokio::test]
async fn a_write_is_stored_when_it_starts_and_a_read_only_when_it_ends() -> Result<()> {
    let fleet = FLEET.get().await?;
    let alice = fleet.client().token(fleet.alice());
    alice.get(SECRETS).header("audit-id", "a-read").send().await?.ok()?;
    // Its body never ends.
    let write = alice.request("DELETE", format!("{SECRETS}/a%7F")).header("audit-id", "a-write");
    let start = tokio::select! {
        start = stored(fleet, "auditID", "a-write", 1) => start?.remove(0),
        response = write.body_stream(futures::stream::pending::<String>()).send() => panic!("{}", response?.text()),
    };
    let fields = ["stage", "user", "verb", "resource", "name", "source"].map(|key| &start[key]);
    assert_eq!(fields, ["start", "alice", "delete", "secrets", "a\x7f", "127.0.0.1"]);
    let both = stored(fleet, "auditID", "a-write", 2).await?;
    assert_eq!([&both[1]["stage"], &both[1]["id"]], [&json!("end"), &start["id"]]);
    let read = stored(fleet, "auditID", "a-read", 1).await?;
    assert_eq!([&read[0]["stage"], &read[0]["status"]], [&json!("end"), &json!(200)]);

    eventually("standard output has them too", || async {
        let lines: Vec<Value> = fleet.hub.pod(0).envoy.stdout().lines().flat_map(serde_json::from_str).collect();
        ensure!(both.iter().chain(&read).all(|record| lines.contains(record)));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn rule_17_a_records_id_is_made_by_the_hub_whatever_the_caller_sends() -> Result<()> {
    const CHOSEN: &str = "11111111-1111-4111-8111-111111111111";
    let fleet = FLEET.get().await?;
    let alice = fleet.client().token(fleet.alice());
    for client in [alice.clone(), alice.http2(), fleet.client()] {
        let call = client.get(SECRETS).header("audit-id", CHOSEN).header("x-request-id", CHOSEN);
        let forged = format!(r#""id":"{CHOSEN}","auditID":"{CHOSEN}","#);
        call.header("x-envoy-internal", "true").header("x-spokegate-write", forged).send().await?;
    }
    // It has one record of its own, and one of its call to the cluster.
    let query = alice.get("/_fleet/only/cluster1/api/v1/namespaces/demo/secrets/db").header("audit-id", CHOSEN);
    query.header("x-request-id", CHOSEN).send().await?;
    let records = stored(fleet, "auditID", CHOSEN, 5).await?;
    let ids: BTreeSet<_> = records.iter().filter_map(|record| record["id"].as_str()).collect();
    ensure!(ids.len() == 5 && !ids.contains(CHOSEN), "{records:?}");

    let invalid = format!("GET / HTTP/1.1\r\nx-request-id: {CHOSEN}\r\nno colon\r\n\r\n");
    assert_eq!(fleet.client().first_status(invalid).await?, 400);
    let record = stored(fleet, "flags", "DPE", 1).await?.remove(0);
    ensure!(record["id"].is_string() && record["id"] != CHOSEN, "{record}");
    Ok(())
}

#[tokio::test]
async fn a_refusal_with_503_is_stored_while_the_spool_has_room() -> Result<()> {
    let fleet = FLEET.get().await?;
    let call = fleet.client().token(fleet.alice()).get("/unknown/version").header("audit-id", "a-503");
    let message = call.send().await?.status_message(503)?;
    let record = stored(fleet, "auditID", "a-503", 1).await?.remove(0);
    ensure!(record["refusal"].as_str().is_some_and(|refusal| message.contains(refusal)), "{record}");
    Ok(())
}

#[tokio::test]
async fn duckdb_reads_the_store_by_its_folders() -> Result<()> {
    let fleet = FLEET.get().await?;
    fleet.client().token(fleet.alice()).get(format!("{SECRETS}/for-duckdb")).send().await?;
    let record = stored(fleet, "name", "for-duckdb", 1).await?.remove(0);
    let time = record["time"].as_str().unwrap_or_default();
    let query = format!(
        "SET autoinstall_known_extensions = false;
         SELECT \"user\", cluster, verb, status
         FROM read_ndjson('{}/records/v1/*/*/*.jsonl.zst', hive_partitioning = true, union_by_name = true)
         WHERE date = '{}' AND hour::INT = {} AND resource = 'secrets' AND name = 'for-duckdb'",
        fleet.store_dir().display(),
        &time[..10],
        &time[11..13],
    );
    let rows = Tool::new(tools::client_file("bin/duckdb")?).run(["-json", "-c", &query]).await?;
    let expected = json!([{"user": "alice", "cluster": "cluster1", "verb": "get", "status": 404}]);
    assert_eq!(serde_json::from_str::<Value>(&rows)?, expected);
    Ok(())
}
