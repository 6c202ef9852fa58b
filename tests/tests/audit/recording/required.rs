//! Trust rule 17: where recording is required, no exec or attach gets through unrecorded.

use anyhow::{Context, Result, ensure};
use spokegate_tests::{kubelet::*, *};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    sync::Mutex,
};

use super::fixture::*;

/// Held by the test that relies on the mode of the Spoke `changing`, which is off otherwise.
pub static CHANGING: Mutex<()> = Mutex::const_new(());

fn upgrade(call: Call) -> Call {
    call.header("connection", "Upgrade").header("upgrade", "websocket")
}

#[tokio::test]
async fn rule_17_what_cannot_be_recorded_is_refused_for_pass_through_tokens_too() -> Result<()> {
    let Fixture { fleet, alice, .. } = FIXTURE.get().await?;
    let passing = fleet.client().token(fleet.passing_token("cluster1", "demo", "refused").await?);
    let (pod, service) = (format!("{PODS}/refused"), "/api/v1/namespaces/demo/services/https:refused:10250/proxy");
    for client in [alice, &passing] {
        let call = |path: &str| client.get(format!("/cluster1{path}"));
        for (call, cause) in [
            (call(&format!("{pod}/{CAT}")), "only as a WebSocket or SPDY"),
            (client.http2().post(format!("/cluster1{pod}/%61ttach")), "only as a WebSocket or SPDY"),
            (upgrade(call(&format!("{pod}/portforward?ports=80"))), "recording.allowPortForward"),
            (call(&format!("{pod}/proxy/")), "pods/proxy"),
            (client.post("/cluster1/api/v1/nodes/refused%2Fpr%6fxy/run/demo/web/main?cmd=id"), "nodes/proxy"),
            (client.post(format!("/cluster1{service}/run/demo/web/main?cmd=id")), "may lead to a command"),
            (upgrade(call(&format!("{service}/socket"))), "only exec and attach"),
            (upgrade(call(&format!("{pod}/log"))), "only exec and attach"),
            (upgrade(call(&format!("{pod}/log/../{CAT}"))), "may lead to a command"),
            (upgrade(call(&format!("{pod}/{CAT}"))).header("sec-websocket-protocol", "v9.k8s.io"), "subprotocols"),
        ] {
            let message = call.send().await?.status_message(403)?;
            assert!(message.contains("\"cluster1\" requires recording") && message.contains(cause), "{message}");
        }
    }
    let cluster = fleet.cluster("cluster1");
    let server = cluster.recorder.as_ref().context("not recorded")?;
    assert!(server.requests().iter().all(|it| !it.target.starts_with("/api/v1/") || !it.target.contains("refused")));
    server.echo("/api/v1/namespaces/demo/services/web/proxy/");
    alice.get("/cluster1/api/v1/namespaces/demo/services/web/proxy/run/1").send().await?.ok()?;
    alice.get(format!("/cluster1{PODS}")).send().await?.ok().map(drop)
}

#[tokio::test]
async fn rule_17_no_cluster_can_mark_the_recorder_as_unhealthy() -> Result<()> {
    let Fixture { fleet, alice, .. } = FIXTURE.get().await?;
    let cluster = fleet.cluster("cluster1");
    let server = cluster.recorder.as_ref().context("not recorded")?;
    server.respond(&format!("{PODS}/hostile/"), |_| async {
        let response = http::Response::builder().status(418).header("x-envoy-immediate-health-check-fail", "true");
        response.body(full("")).unwrap()
    });
    assert_eq!(upgrade(alice.get(format!("/cluster1{PODS}/hostile/{CAT}"))).send().await?.status, 418);
    let stats = fleet.hub.pod(0).envoy_admin("/stats?filter=recorder.health_check").await?;
    assert!(stats.contains("cluster.recorder.health_check.passive_failure: 0"), "{stats}");
    Ok(())
}

#[tokio::test]
async fn rule_17_an_encoded_path_is_recorded_under_an_id_that_no_caller_chooses() -> Result<()> {
    let Fixture { fleet, alice, kubelet, .. } = with_pod("encoded").await?;
    let mut ids = Vec::new();
    for _ in 0..2 {
        let call = alice.get(format!("/cluster1{PODS}/encoded%2F%65xec?command=cat&stdin=1&stdout=1&stderr=1"));
        let call =
            call.header("audit-id", "chosen").header("x-request-id", "chosen").header("x-spokegate-session", "e30");
        let call = call.header("sec-websocket-extensions", "permessage-deflate");
        let (_, id) = recorded(call, &format!("v9.k8s.io, {V4}")).await?;
        let stored = Stored::finished(fleet, &id).await?;
        assert_eq!(stored.events("o"), "?");
        ids.extend([id, stored.start["recordID"].as_str().context("no record")?.into()]);
    }
    ensure!(ids[0] != ids[2] && ids[1] != ids[3] && !ids.concat().contains("chosen"), "{ids:?}");
    let seen = kubelet.server.last("/encoded/").context("not seen")?;
    assert_eq!((seen.header("sec-websocket-protocol"), seen.header("sec-websocket-extensions")), (Some(V4), None));
    Ok(())
}

#[tokio::test]
async fn rule_17_bytes_that_cannot_be_decoded_end_the_session_and_do_not_pass() -> Result<()> {
    let Fixture { fleet, alice, .. } = with_pod("undecodable").await?;
    let (mut session, id) = recorded(alice.get(format!("/cluster1{PODS}/undecodable/{CAT}")), V4).await?;
    let mut compressed = websocket_frame(Some([0; 4]), b"\0hidden");
    compressed[0] |= 0x40;
    session.write(&compressed).await?;
    assert_eq!(session.rest().await?, b"");
    let end = Stored::finished(fleet, &id).await?.end;
    assert_eq!(end["ended"], "the stream cannot be decoded: a frame has a reserved bit set");
    Ok(())
}

#[tokio::test]
async fn rule_17_a_change_to_required_ends_what_is_open_and_unrecorded() -> Result<()> {
    let Fixture { fleet, alice, authority, .. } = with_pod("changing").await?;
    let _alone = CHANGING.lock().await;
    let port = Client::tls(fleet.hub.pod(0).addresses.konnectivity, &authority.pem);
    let port = port.certificate(&authority.client("dialler", &[])?);
    let dial = async |expected: &str| {
        let (mut stream, mut status) = (BufReader::new(port.dial().await?), String::new());
        stream
            .write_all(b"CONNECT changing.open-cluster-management-cluster-proxy:443 HTTP/1.1\r\nHost: hub\r\n\r\n")
            .await?;
        with_timeout("an answer", stream.read_line(&mut status)).await??;
        ensure!(status.contains(expected), "{status}");
        anyhow::Ok(stream)
    };
    let call = || alice.get(format!("/changing{PODS}/changing/{CAT}"));
    let mut session = Channels::open(call().header("audit-id", "changing"), V4).await?;
    session.echoes("no notice").await?;
    let mut raw = eventually("the port serves", || dial("200")).await?;
    let mut watch = alice
        .get("/changing/api/v1/namespaces/demo/configmaps?watch=1&fieldSelector=metadata.name=late")
        .stream()
        .await?;

    set_mode(fleet, "changing", "required").await?;
    session.rest().await?;
    assert!(end_record(fleet, "changing").await?["ended"].to_string().contains("requires recording"));
    with_timeout("the raw connection ends", raw.read_to_end(&mut Vec::new())).await.map(drop)?;
    dial("403").await?;
    eventually("a new session is recorded", || recorded(call(), V4)).await?;
    let late = serde_json::json!({"metadata": {"name": "late"}});
    fleet.cluster("changing").api.create("/api/v1/namespaces/demo/configmaps", late).await?;
    assert_eq!(watch.next_json().await?["type"], "ADDED");

    set_mode(fleet, "changing", "off").await?;
    eventually("it is off again", || async { Channels::open(call(), V4).await?.echoes("no notice").await }).await
}
