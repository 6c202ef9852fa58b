//! The allowlist as it changes, and the managed cluster's say in it.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Recorder, SPOKES, echoes, eventually};

use crate::{SCENE, url};

#[tokio::test]
async fn rule_10_a_service_is_reachable_just_while_it_is_listed() -> Result<()> {
    let scene = SCENE.get().await?;
    let (recorder, url) = (Recorder::http()?, url("cluster1", "http:listed"));
    scene.create_service("listed", recorder.port()).await?;
    assert!(scene.as_user("alice").get(&url).send().await?.refusal(403)?.contains("not exposed"));

    // As Notepad saves it.
    let port = recorder.port();
    let saved =
        format!("\u{feff}# ours\r\n- namespace: demo\r\n  service: listed\r\n  port: \"{port}\"\r\n  protocol: HTTP");
    scene.list("listed", saved).await?;
    scene.until_served(&url).await?;
    scene.until_refused(&crate::url("cluster1", "https:listed"), 403, "not exposed").await?;
    scene.list("listed", Value::Null).await?;
    scene.until_refused(&url, 403, "not exposed").await
}

#[tokio::test]
async fn a_bad_entry_is_reported_by_key_and_position_and_costs_no_other() -> Result<()> {
    let scene = SCENE.get().await?;
    let recorder = Recorder::http()?;
    for name in ["before", "typo", "after"] {
        scene.create_service(name, recorder.port()).await?;
    }
    let list = "- {namespace: demo, service: before}\n\
                - {namespace: demo, service: typo, method: [GET]}\n\
                - {namespace: demo, service: \"unclosed}\n\
                - {namespace: demo, service: after}\n";
    scene.list("team.yaml", list).await?;
    scene.until_served(&url("cluster1", "http:before")).await?;
    scene.until_served(&url("cluster1", "http:after")).await?;
    scene.as_user("alice").get(url("cluster1", "http:typo")).send().await?.refusal(403)?;

    eventually("Events name both entries", || async {
        let events = scene.hub_api.get("/api/v1/namespaces/spokegate/events?fieldSelector=reason=BadEntry").await?;
        let mut messages = events["items"].as_array().into_iter().flatten().flat_map(|event| event["message"].as_str());
        let told = |start: &str| messages.clone().any(|message| message.starts_with(start));
        ensure!(told("key \"team.yaml\", entry 2 (line 2)") && told("key \"team.yaml\", entry 3 (line 3)"), "{events}");
        ensure!(messages.any(|message| message.contains("\"method\" is not a field")));
        Ok(())
    })
    .await?;
    assert!(scene.hub.pod(0).metrics().await?.contains("\nspokegate_allowlist_bad_entries 2\n"));
    Ok(())
}

#[tokio::test]
async fn the_agents_values_narrow_what_the_hub_exposes() -> Result<()> {
    let scene = SCENE.get().await?;
    let (_denied, _) = scene.recorder("denied", json!({})).await?;
    scene.until_refused(&url("strict", "http:denied"), 403, "services.deny").await?;
    eventually("the Spoke tells the hub's admin", || async {
        let message = scene.until_condition(&format!("{SPOKES}/strict"), "ServicesAccepted", "Refused").await?;
        message.contains("demo/denied").then_some(()).context(message)
    })
    .await?;

    let (_tightened, open) = scene.recorder("tightened", json!({"access": "open"})).await?;
    let tightened = url("strict", "http:tightened");
    scene.until_served(&tightened).await?;
    scene.client().get(open).send().await?.ok()?;
    scene.client().get(&tightened).send().await?.refusal(401)?;
    scene.as_user("bob").get(&tightened).send().await?.refusal(403)?;

    scene.until_refused(&url("stock", "http:tightened"), 403, "allowExternalName").await
}

#[tokio::test]
async fn changing_the_allowlist_under_load_breaks_no_other_stream() -> Result<()> {
    let scene = SCENE.get().await?;
    let (recorder, steady) = scene.recorder("steady", json!({})).await?;
    let alice = scene.as_user("alice");
    let mut socket = alice.get(&steady).upgrade("websocket").await?;
    let watched = "/cluster1/api/v1/namespaces/demo/configmaps?watch=1&fieldSelector=metadata.name=steady";
    let mut watch = alice.http2().get(watched).stream().await?;
    scene.create_service("flapping", recorder.port()).await?;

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
            scene.list_service("flapping", json!({})).await?;
            scene.until_served(&url("cluster1", "http:flapping")).await?;
            scene.list("flapping", Value::Null).await?;
            scene.until_refused(&url("cluster1", "http:flapping"), 403, "not exposed").await?;
            echoes(&mut socket).await?;
        }
        done.store(true, Ordering::Relaxed);
        Ok(())
    };
    tokio::try_join!(load(), load(), changes)?;
    assert!(recorder.saw("/load"));

    scene
        .cluster("cluster1")
        .api
        .create("/api/v1/namespaces/demo/configmaps", json!({"metadata": {"name": "steady"}}))
        .await?;
    assert_eq!(watch.next_json().await?["type"], "ADDED");
    Ok(())
}
