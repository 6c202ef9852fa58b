//! Changes of the allowlist, and the managed cluster's restrictions on it.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Recorder, SPOKES, echoes, eventually};

use crate::{FIXTURE, url};

#[tokio::test]
async fn rule_10_a_service_is_reachable_just_while_it_is_listed() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, url) = (Recorder::http()?, url("cluster1", "http:listed"));
    fixture.create_service("listed", recorder.port()).await?;
    assert!(fixture.as_user("alice").get(&url).send().await?.status_message(403)?.contains("not exposed"));

    // As Notepad saves it.
    let port = recorder.port();
    let saved =
        format!("\u{feff}# ours\r\n- namespace: demo\r\n  service: listed\r\n  port: \"{port}\"\r\n  protocol: HTTP");
    fixture.list("listed", saved).await?;
    fixture.until_served(&url).await?;
    fixture.until_refused(&crate::url("cluster1", "https:listed"), 403, "not exposed").await?;
    fixture.list("listed", Value::Null).await?;
    fixture.until_refused(&url, 403, "not exposed").await
}

#[tokio::test]
async fn a_bad_entry_is_reported_by_key_and_position_and_affects_no_other() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let recorder = Recorder::http()?;
    for name in ["before", "typo", "after"] {
        fixture.create_service(name, recorder.port()).await?;
    }
    let list = "- {namespace: demo, service: before}\n\
                - {namespace: demo, service: typo, method: [GET]}\n\
                - {namespace: demo, service: \"unclosed}\n\
                - {namespace: demo, service: after}\n";
    fixture.list("team.yaml", list).await?;
    fixture.until_served(&url("cluster1", "http:before")).await?;
    fixture.until_served(&url("cluster1", "http:after")).await?;
    fixture.as_user("alice").get(url("cluster1", "http:typo")).send().await?.status_message(403)?;

    eventually("Events name both entries", || async {
        let events = fixture.hub_api.get("/api/v1/namespaces/spokegate/events?fieldSelector=reason=BadEntry").await?;
        let mut messages = events["items"].as_array().into_iter().flatten().flat_map(|event| event["message"].as_str());
        let told = |start: &str| messages.clone().any(|message| message.starts_with(start));
        ensure!(told("key \"team.yaml\", entry 2 (line 2)") && told("key \"team.yaml\", entry 3 (line 3)"), "{events}");
        ensure!(messages.any(|message| message.contains("\"method\" is not a field")));
        Ok(())
    })
    .await?;
    assert!(fixture.hub.pod(0).metrics().await?.contains("\nspokegate_allowlist_bad_entries 2\n"));
    Ok(())
}

#[tokio::test]
async fn the_agents_values_restrict_what_the_hub_exposes() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (_denied, _) = fixture.recorder("denied", json!({})).await?;
    fixture.until_refused(&url("strict", "http:denied"), 403, "services.deny").await?;
    eventually("the Spoke tells the hub's admin", || async {
        let message = fixture.until_condition(&format!("{SPOKES}/strict"), "ServicesAccepted", "Refused").await?;
        message.contains("demo/denied").then_some(()).context(message)
    })
    .await?;

    let (_tightened, open) = fixture.recorder("tightened", json!({"access": "open"})).await?;
    let tightened = url("strict", "http:tightened");
    fixture.until_served(&tightened).await?;
    fixture.client().get(open).send().await?.ok()?;
    fixture.client().get(&tightened).send().await?.status_message(401)?;
    fixture.as_user("bob").get(&tightened).send().await?.status_message(403)?;

    fixture.until_refused(&url("stock", "http:tightened"), 403, "allowExternalName").await
}

#[tokio::test]
async fn changing_the_allowlist_under_load_breaks_no_other_stream() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, steady) = fixture.recorder("steady", json!({})).await?;
    let alice = fixture.as_user("alice");
    let mut socket = alice.get(&steady).upgrade("websocket").await?;
    let watched = "/cluster1/api/v1/namespaces/demo/configmaps?watch=1&fieldSelector=metadata.name=steady";
    let mut watch = alice.http2().get(watched).stream().await?;
    fixture.create_service("flapping", recorder.port()).await?;

    let done = AtomicBool::new(false);
    let load = || async {
        let mut connection = alice.connect().await?;
        while !done.load(Ordering::Relaxed) {
            alice.get(format!("{steady}/load")).send_on(&mut connection).await?.ok()?;
        }
        anyhow::Ok(())
    };
    let changes = async {
        for _ in 0..4 {
            fixture.list_service("flapping", json!({})).await?;
            fixture.until_served(&url("cluster1", "http:flapping")).await?;
            fixture.list("flapping", Value::Null).await?;
            fixture.until_refused(&url("cluster1", "http:flapping"), 403, "not exposed").await?;
            echoes(&mut socket).await?;
        }
        done.store(true, Ordering::Relaxed);
        Ok(())
    };
    tokio::try_join!(load(), load(), changes)?;
    assert!(recorder.saw("/load"));

    fixture
        .cluster("cluster1")
        .api
        .create("/api/v1/namespaces/demo/configmaps", json!({"metadata": {"name": "steady"}}))
        .await?;
    assert_eq!(watch.next_json().await?["type"], "ADDED");
    Ok(())
}
