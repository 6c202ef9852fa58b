//! `spokegate sessions`, on recordings that the test puts into the store.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{FLEET, person::Person};

/// In the last part: the clipboard, split between two events, and a query of the cursor's position.
const PARTS: [&str; 2] = [
    "{\"version\":2,\"width\":80,\"height\":24}\n[0.1,\"o\",\"$ \\u001b[32mls\\u001b[0m\\r\\n\"]\n[0.2,\"r\",\"100x40\"]\n",
    "[7200.0,\"o\",\"db\\u001b]52;c\"]\n[7200.1,\"o\",\";eA==\\u0007\\u001b[6n\u{9b}.sql\\r\\n\"]\n",
];

/// Of 2026-01-01, on `cluster`, with an end that counts `parts`.
fn store(fleet: &Fleet, number: u64, user: &str, cluster: &str, parts: usize) -> Result<String> {
    let (id, time) = (format!("1767225600-{number:016x}"), "2026-01-01T00:00:00Z");
    let start = json!({
        "id": id, "recordID": "record", "time": time, "cluster": cluster, "user": user, "namespace": "shop",
        "pod": "db-0", "subresource": "exec", "command": ["sh", "\u{1b}[2J"], "tty": true, "keystrokes": false,
    });
    let end = json!({"id": id, "time": time, "milliseconds": 7_200_100, "parts": parts, "bytesIn": 3, "bytesOut": 40});
    let day = fleet.store_dir().join("recordings/v1/date=2026-01-01");
    let put = |path: String, content: &[u8]| {
        // No reader may see half of it.
        let (path, unfinished) = (day.join(path), fleet.path(&id));
        fs::create_dir_all(path.parent().unwrap_or(&day))?;
        fs::write(&unfinished, content).and_then(|()| fs::rename(&unfinished, path))
    };
    for (number, part) in PARTS.iter().enumerate() {
        put(format!("parts/{id}/{number:08}.cast.zst"), &zstd::encode_all(part.as_bytes(), 1)?)?;
    }
    put(format!("index/{id}.start.json"), start.to_string().as_bytes())?;
    put(format!("index/{id}.end.json"), end.to_string().as_bytes())?;
    Ok(id)
}

#[tokio::test]
async fn a_recording_is_listed_played_and_printed_and_none_of_it_drives_the_terminal() -> Result<()> {
    let fleet = FLEET.get().await?;
    let viewer = Person::new(fleet, "viewer").await?;
    viewer.bind(fleet, "spokegate-auditor", ["get", "recordings", ""]).await?;
    let (id, torn) = (store(fleet, 1, "played", "cluster1", 2)?, store(fleet, 2, "torn", "cluster1", 3)?);

    let table = viewer.cli.run(["sessions", "list", "--user", "played"]).await?;
    let row: Vec<_> = table.lines().skip(1).flat_map(str::split_whitespace).collect();
    let expected = format!(r#"{id} 2026-01-01T00:00:00Z played cluster1 shop/db-0 2h1s Complete "sh \u{{1b}}[2J""#);
    assert_eq!(row.join(" "), expected);
    assert_eq!(viewer.json(&["sessions", "list", "--user", "played", "--pod", "db-0"]).await?[0]["recordID"], "record");
    assert!(viewer.json(&["sessions", "list", "--user", "played", "--since", "2026-01-02"]).await?.is_empty());

    // Two hours pass between its parts.
    for pace in [&["--speed", "8"][..], &["--idle-time-limit", "10ms"]] {
        let played = viewer.cli.run(["sessions", "play", &id].iter().chain(pace)).await?;
        assert_eq!(played, "$ \u{1b}[32mls\u{1b}[0m\r\ndb.sql\r\n");
    }
    assert_eq!(viewer.cli.run(["sessions", "cat", "--text", &id]).await?, "$ ls\ndb52;c;eA==.sql\n");
    assert_eq!(viewer.cli.run(["sessions", "cat", &id]).await?, PARTS.concat().replace('\u{9b}', "\\u009b"));

    let partial = viewer.cli.output(["sessions", "cat", "--text", &torn]).await?;
    assert_eq!((partial.code, partial.stdout.as_str()), (1, "$ ls\ndb52;c;eA==.sql\n"));
    ensure!(partial.stderr.contains("incomplete: the store lacks 1 of its 3 parts"), "{}", partial.stderr);
    let unknown = viewer.cli.fails(["sessions", "cat", "1767225600-00000000000000ff"]).await?;
    ensure!(unknown.contains("has no recording"), "{unknown}");

    eventually("each playback is audited", || async {
        let records = viewer.json(&["audit", "--resource", "recordings", "--name", &id]).await?;
        let is_playback = |it: &&Value| it["stage"] == "end" && it["verb"] == "get" && it["user"] == viewer.name;
        ensure!(records.iter().filter(is_playback).count() == 4, "{records:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn recordings_need_their_own_right_on_their_own_cluster() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (owner, reader) = (Person::new(fleet, "cluster-owner").await?, Person::new(fleet, "record-reader").await?);
    owner.grant(fleet, ["get", "recordings", "cluster1"]).await?;
    reader.bind(fleet, "spokegate-audit-reader", ["list", "auditrecords", ""]).await?;
    let (own, other) = (store(fleet, 3, "roamer", "cluster1", 2)?, store(fleet, 4, "roamer", "other", 2)?);

    let listed = owner.json(&["sessions", "list", "--user", "roamer"]).await?;
    assert_eq!(listed.iter().map(|it| &it["id"]).collect::<Vec<_>>(), [own.as_str()]);
    owner.cli.run(["sessions", "cat", &own]).await?;
    let refusal = owner.cli.fails(["sessions", "cat", &other]).await?;
    ensure!(refusal.contains("\"get\" on recordings.spokegate.io"), "{refusal}");
    assert_eq!(owner.cli.fails(["sessions", "cat", "1767225600-00000000000000ff"]).await?, refusal);
    for command in [&["sessions", "list"][..], &["sessions", "play", &own]] {
        ensure!(reader.cli.fails(command).await?.contains("403"));
    }
    Ok(())
}
