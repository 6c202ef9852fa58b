//! The recorder is down, or its spool is full or broken. On a fleet of its own, whose hub has `bestEffort`.

use std::fs::{self, File};

use anyhow::{Context, Result};
use http::Response;
use serde_json::{Value, json};
use spokegate_tests::{kubelet::*, *};
use tokio::sync::mpsc;

use super::fixture::*;

struct Failing {
    fleet: Fleet,
    alice: Client,
    kubelet: Kubelet,
}

impl Failing {
    fn call(&self) -> Call {
        self.alice.get(format!("/cluster1{PODS}/web/{CAT}"))
    }

    /// Why the audit record says that a session, which works as ever, has no recording.
    async fn missed(&self, audit_id: &str) -> Result<Value> {
        let mut session = Channels::open(self.call().header("audit-id", audit_id), V4).await?;
        session.echoes("no notice").await?;
        session.send(STDIN, &[4]).await?;
        session.expect(ERROR, r#"{"status":"Success"}"#).await?;
        drop(session);
        // Envoy's own log, since the uploader may be down too.
        let logged = || async {
            let log = self.fleet.hub.pod(0).envoy.stdout();
            let mut records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            records.find(|it| it["auditID"] == audit_id && it["stage"] == "end").context("no record")
        };
        let record = eventually("the session is audited", logged).await?;
        assert_eq!(record.get("recording"), None);
        Ok(record["recordingMissed"].clone())
    }

    /// The message of the 503, before which no command has started.
    async fn refusal(&self) -> Result<String> {
        let before = self.kubelet.server.requests().len();
        let response = self.call().header("connection", "Upgrade").header("upgrade", "websocket").send().await?;
        assert_eq!(self.kubelet.server.requests().len(), before);
        response.status_message(503)
    }

    async fn set_mode(&self, mode: &str) -> Result<()> {
        set_mode(&self.fleet, "cluster1", mode).await?;
        let holds = || async {
            let refused = self.call().send().await?.text().contains("requires recording");
            (refused == (mode == "required")).then_some(()).context("not yet")
        };
        eventually("the mode holds", holds).await
    }

    /// Until Envoy's health check of the recorder has this outcome.
    async fn wait_for_health(&self, is_healthy: bool) -> Result<()> {
        let has_outcome = || async {
            let clusters = self.fleet.hub.pod(0).envoy_admin("/clusters").await?;
            let flags = clusters.lines().find_map(|line| line.split_once("recorder.sock::health_flags::"));
            flags.filter(|(_, flags)| (*flags == "healthy") == is_healthy).map(drop).context("not yet")
        };
        eventually("Envoy knows the recorder's health", has_outcome).await
    }

    /// The outbox is a file while `during` runs, so nothing can be written there.
    async fn with_broken_spool<T>(&self, during: impl Future<Output = Result<T>>) -> Result<T> {
        let outbox = self.fleet.hub.pod(0).spool_dir.join("outbox");
        let aside = outbox.with_extension("aside");
        fs::rename(&outbox, &aside)?;
        File::create(&outbox)?;
        let result = during.await;
        fs::remove_file(&outbox)?;
        fs::rename(&aside, &outbox)?;
        result
    }
}

#[tokio::test]
async fn rule_17_a_failure_stops_a_session_under_required_and_none_under_best_effort() -> Result<()> {
    let values = json!({"recording": {"mode": "bestEffort", "keystrokes": true, "allowPortForward": true}});
    let fleet = Fleet::builder().name("recording-failures").audit_store().hub_values(values).start().await?;
    let api = fleet.cluster("cluster1").api.clone();
    let kubelet = Kubelet::start(&api).await?;
    Kubelet::add_pod(&api, "web").await?;
    let failing = Failing { alice: fleet.client().token(fleet.alice()), fleet, kubelet };
    a_broken_spool(&failing).await?;
    a_recorder_that_hangs(&failing).await?;
    a_recorder_that_is_down_or_full(&failing).await?;
    a_ticket_is_for_one_upgrade(&failing).await
}

async fn a_broken_spool(failing @ Failing { fleet, .. }: &Failing) -> Result<()> {
    let (mut session, id) = recorded(failing.call(), V4).await?;
    let lose_a_part = async {
        assert!(failing.missed("broken").await?.to_string().contains("cannot be written"));
        session.echoes("lost").await?;
        let failed =
            || async { fleet.hub.pod(0).fleet_api.log().contains("lost a part").then_some(()).context("none") };
        eventually("a part is lost", failed).await
    };
    failing.with_broken_spool(lose_a_part).await?;
    session.echoes("kept").await?;
    let mut compressed = websocket_frame(Some([0; 4]), b"\0passes");
    compressed[0] |= 0x40;
    session.write(&compressed).await?;
    session.expect(STDOUT, "passes").await?;
    // It would outlive a failure of its recording.
    failing.set_mode("required").await?;
    session.rest().await?;
    let stored = Stored::finished(fleet, &id).await?;
    assert!(stored.events("i").ends_with("kept") && stored.events("o").ends_with("kept"), "{}", stored.cast);
    assert!(stored.events("m").contains("cannot be written") && stored.events("m").contains("cannot be decoded"));
    assert!(stored.end["missed"].to_string().contains("cannot be written"));

    let (mut session, _) = recorded(failing.call(), V4).await?;
    let is_ended = async {
        assert!(failing.refusal().await?.contains("cannot be written"));
        // It may have been ended already, for its first part.
        let _ = session.send(STDIN, b"lost").await;
        session.rest().await
    };
    failing.with_broken_spool(is_ended).await?;
    let forward = failing.alice.post(format!("/cluster1{PODS}/web/portforward")).header("audit-id", "forward");
    drop(forward.upgrade("SPDY/3.1").await?);
    records(fleet, "start", 1, |record| record["auditID"] == "forward" && record["recording"].is_null()).await.map(drop)
}

async fn a_recorder_that_hangs(failing @ Failing { fleet, .. }: &Failing) -> Result<()> {
    let pod = fleet.hub.pod(0);
    pod.fleet_api.signal(Signal::SIGSTOP)?;
    failing.wait_for_health(false).await?;
    assert!(failing.refusal().await?.contains("the recorder of this replica does not answer"));
    failing.set_mode("off").await?;
    assert_eq!(failing.missed("hung").await?, "the recorder was down");
    pod.fleet_api.signal(Signal::SIGCONT)?;
    failing.wait_for_health(true).await?;
    failing.set_mode("required").await
}

async fn a_recorder_that_is_down_or_full(failing @ Failing { fleet, .. }: &Failing) -> Result<()> {
    let pod = fleet.hub.pod(0);
    let (mut session, id) = recorded(failing.call(), V4).await?;
    session.echoes("before the crash").await?;
    let is_stored = || async { Stored::read(fleet, &id)?.events("o").ends_with("crash").then_some(()).context("no") };
    eventually("the output is in the store", is_stored).await?;
    pod.fleet_api.kill();
    session.rest().await?;
    assert!(failing.refusal().await?.contains("the recorder of this replica does not answer"));
    // The Spoke's `off` does not weaken the hub's mode.
    failing.set_mode("off").await?;
    assert_eq!(failing.missed("down").await?, "the recorder was down");

    // A sparse file takes no room.
    let ballast = pod.spool_dir.join("outbox/ballast");
    File::create(&ballast)?.set_len(4 << 30)?;
    failing.wait_for_health(false).await?;
    pod.start_fleet_api().await?;
    failing.wait_for_health(true).await?;
    assert_eq!(failing.missed("full").await?, "the audit spool is full");
    failing.set_mode("required").await?;
    assert!(failing.refusal().await?.ends_with("requires recording, and the audit spool is full"));
    Ok(fs::remove_file(ballast)?)
}

/// The test takes the recorder's place.
async fn a_ticket_is_for_one_upgrade(failing @ Failing { fleet, kubelet, .. }: &Failing) -> Result<()> {
    let (pod, (sender, mut requests)) = (fleet.hub.pod(0), mpsc::unbounded_channel());
    pod.fleet_api.kill();
    let socket = pod.fleet_dir.join("recorder.sock");
    failing.wait_for_health(false).await?;
    fs::remove_file(&socket)?;
    let listener = tokio::net::UnixListener::bind(socket)?;
    let _stand_in = Task::spawn(async move {
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            let is_session = request.headers().contains_key("upgrade");
            if is_session {
                let _ = sender.send(request.headers().clone());
            }
            async move { if is_session { std::future::pending().await } else { anyhow::Ok(Response::new(full(""))) } }
        });
        let mut connections = Vec::new();
        while let Ok((stream, _)) = listener.accept().await {
            let stream = hyper_util::rt::TokioIo::new(stream);
            let serving = hyper::server::conn::http1::Builder::new().serve_connection(stream, service.clone());
            connections.push(Task::spawn(async move { drop(serving.await) }));
        }
    });
    failing.wait_for_health(true).await?;
    let call = failing.call();
    let caller = Task::spawn(async move { drop(Channels::open(call, V4).await) });
    let headers = with_timeout("the recorder's request", requests.recv()).await?.context("none")?;
    assert!(!format!("{headers:?}").contains(fleet.alice()) && !headers.contains_key("x-spokegate-identity"));

    let ticket = headers["x-spokegate-ticket"].to_str()?;
    let query = Client::unix(pod.fleet_dir.join("inner.sock")).http2().get("/cluster1/api");
    query.header("x-spokegate-ticket", ticket).send().await?.status_message(401)?;
    let redeem = |ticket: &str| {
        let call =
            Client::unix(pod.fleet_dir.join("upgrades.sock")).get(format!("/cluster1{PODS}/other/exec?command=id"));
        Channels::open(call.header("x-spokegate-ticket", ticket).header("x-spokegate-recorded", "true"), V4)
    };
    let refusal = async |ticket: &str| redeem(ticket).await.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(refusal(&format!("{ticket}0")).await.contains("403"));
    let inner = redeem(ticket).await?;
    assert!(kubelet.server.last("/exec/").is_some_and(|it| it.target.starts_with("/exec/demo/web/main?command=cat")));
    assert!(refusal(ticket).await.contains("403"));
    drop(caller);
    inner.rest().await.map(drop)
}
