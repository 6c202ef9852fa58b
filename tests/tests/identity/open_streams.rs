//! Streams end with their credential, and other streams are unaffected.

use std::{
    future::ready,
    time::{Duration, SystemTime},
};

use futures::stream;
use http::Response;
use tokio::io::AsyncReadExt;

use super::*;

const GRACE: Duration = Duration::from_secs(8);
const POD: &str = "/api/v1/namespaces/demo/pods/shell";
const SERVICE: &str = "/cluster1/api/v1/namespaces/demo/services/http:ticks:web/proxy-service";

struct Streams {
    fixture: Fixture,
    issuer: TokenIssuer,
    _service: Recorder,
}

/// Two replicas of two workers each, so that a user's requests land elsewhere than their streams.
static STREAMS: SharedFleet<Streams> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let issuer = TokenIssuer::start()?;
        let authentication =
            json!({"jwt": [issuer.authenticator], "expiredStreamGrace": format!("{}s", GRACE.as_secs())});
        let builder = Fleet::builder().hub_replicas(2).workers(2).record_api("cluster1");
        let fixture = Fixture::start(builder.hub_values(json!({"authentication": authentication}))).await?;
        Ok(Streams { _service: serve_streams(&fixture.fleet).await?, fixture, issuer })
    })
});

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

/// A pod's log and exec, and a Service, for every authenticated user. Each line is a timestamp.
pub async fn serve_streams(fleet: &Fleet) -> Result<Recorder> {
    let ticks = |_| {
        let lines = stream::unfold((), async |()| {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Some((format!("{}\n", unix_time().as_millis()), ()))
        });
        ready(Response::new(streamed(lines)))
    };
    let (cluster, service) = (fleet.cluster("cluster1"), Recorder::http()?);
    let api = cluster.recorder.as_ref().context("not recorded")?;
    api.echo(POD);
    api.respond(&format!("{POD}/log"), ticks);
    service.respond("/", ticks);
    cluster.api.bind(Some("demo"), "view", "Group", "system:authenticated").await?;
    cluster.api.external_service("demo", "ticks", service.port()).await?;
    fleet.expose("- {namespace: demo, service: ticks, protocol: http, access: authenticated}").await?;
    Ok(service)
}

/// One stream of each kind.
pub struct Open {
    /// Of the ConfigMap that it watches. It is the `Audit-ID` of each stream too.
    name: String,
    watch: Streaming,
    /// A followed log, and a Service's stream.
    lines: Vec<Streaming>,
    /// An exec and a port-forward.
    upgrades: Vec<Upgraded>,
}

impl Open {
    pub async fn of(client: &Client) -> Result<Self> {
        eventually("the streams open", || async { Self::on(client, &mut client.http2().connect().await?).await }).await
    }

    async fn on(client: &Client, connection: &mut Connection) -> Result<Self> {
        let name = format!("n{}", rand::random::<u64>());
        let mut open = async |target: String| {
            let stream = client.http2().get(target).header("audit-id", &name).stream_on(connection).await?;
            ensure!(stream.status == 200, "{:?}", stream.collect().await?);
            Ok(stream)
        };
        let watch =
            open(format!("/cluster1/api/v1/namespaces/demo/configmaps?watch=1&fieldSelector=metadata.name={name}"))
                .await?;
        let lines = vec![open(format!("/cluster1{POD}/log?follow=true")).await?, open(SERVICE.into()).await?];
        let upgrade =
            |what| client.post(format!("/cluster1{POD}/{what}")).header("audit-id", &name).upgrade("SPDY/3.1");
        let upgrades = vec![upgrade("exec").await?, upgrade("portforward").await?];
        Ok(Self { name, watch, lines, upgrades })
    }

    pub async fn all_live(&mut self, fleet: &Fleet) -> Result<()> {
        let metadata =
            json!({"name": self.name, "namespace": "demo", "labels": {"at": unix_time().as_nanos().to_string()}});
        fleet
            .cluster("cluster1")
            .api
            .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
            .await?;
        self.watch.next_json().await?;
        self.others_live().await
    }

    async fn others_live(&mut self) -> Result<()> {
        let now = unix_time().as_millis();
        for stream in &mut self.lines {
            while stream.next_line().await?.parse::<u128>()? < now {}
        }
        for upgraded in &mut self.upgrades {
            echoes(upgraded).await?;
        }
        Ok(())
    }

    /// Returns whether the watch ended cleanly.
    async fn watch_ends(&mut self) -> Result<bool> {
        let end = async {
            while self.watch.next_chunk().await?.is_some() {}
            anyhow::Ok(())
        };
        Ok(eventually_ends(end).await?.is_ok())
    }

    async fn others_end(&mut self) -> Result<()> {
        for stream in self.lines.drain(..) {
            ensure!(eventually_ends(stream.collect()).await?.is_err(), "a stream that was cut looks whole");
        }
        for upgraded in &mut self.upgrades {
            eventually_ends(upgraded.read_to_end(&mut Vec::new())).await.map(drop)?;
        }
        Ok(())
    }

    pub async fn all_end(&mut self) -> Result<()> {
        self.watch_ends().await?;
        self.others_end().await
    }

    /// Waits until `count` of their audit records give this reason.
    pub async fn audited(&self, fleet: &Fleet, count: usize, reason: &str) -> Result<()> {
        eventually(&format!("the audit log says {reason:?}"), || async {
            let log: String = fleet.hub.pods().iter().map(|pod| pod.envoy.stdout()).collect();
            let records = log.lines().filter(|line| line.contains(&self.name)).map(serde_json::from_str::<Value>);
            let reasons: Vec<Value> = records.map(|record| Ok(record?["ended"].take())).collect::<Result<_>>()?;
            let given = reasons.iter().filter_map(Value::as_str).filter(|given| given.contains(reason));
            ensure!(given.count() == count, "{reasons:?}");
            Ok(())
        })
        .await
    }
}

/// Times out before an idle stream's own read would, which would look like a reset.
async fn eventually_ends<T>(end: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(WAIT_TIMEOUT / 2, end).await.context("the stream goes on")
}

#[tokio::test]
async fn a_revoked_certificate_or_a_withdrawn_ca_ends_its_streams() -> Result<()> {
    let fleet = &STREAMS.get().await?.fixture.fleet;
    let (staff, others) = (Authority::new("staff")?, Authority::new("others")?);
    let (source, _) = (fleet.trust_callers_of(&staff).await?, fleet.trust_callers_of(&others).await?);
    let stolen = staff.client("carol", &[])?;
    let mut revoked = Open::of(&fleet.client().certificate(&stolen)).await?;
    let mut withdrawn = Open::of(&fleet.client().certificate(&staff.client("carol", &[])?)).await?;
    let mut bystander = Open::of(&fleet.client().certificate(&others.client("carol", &[])?)).await?;

    let list = json!({"metadata": {"name": "spokegate-revoked-certificates"}, "data": {"carol.crt": stolen.chain_pem}});
    fleet.hub_api.create(format!("/api/v1/namespaces/{}/configmaps", fleet.hub.namespace), list).await?;
    revoked.all_end().await?;
    revoked.audited(fleet, 5, "revoked").await?;
    withdrawn.all_live(fleet).await?;

    fleet.hub_api.delete(source).await?;
    withdrawn.all_end().await?;
    withdrawn.audited(fleet, 5, "CA").await?;
    bystander.all_live(fleet).await
}

#[tokio::test]
async fn a_deleted_service_account_ends_its_streams_and_no_other_on_their_connection() -> Result<()> {
    let fleet = &STREAMS.get().await?.fixture.fleet;
    let alice = fleet.client().token(fleet.alice());
    Open::of(&alice).await?;
    let mut connection = alice.http2().connect().await?;
    let mut bystander =
        eventually("the streams open", async || Open::on(&alice, &mut connection.share().context("not HTTP/2")?).await)
            .await?;
    let of_hub = fleet.client().token(fleet.hub_api.service_account_token("default", "leaver", &[]).await?);
    let of_cluster = fleet.client().token(fleet.passing_token("cluster1", "default", "leaver").await?);
    let (mut of_hub, mut of_cluster) =
        (Open::on(&of_hub, &mut connection).await?, Open::on(&of_cluster, &mut connection).await?);

    let account = "/api/v1/namespaces/default/serviceaccounts/leaver";
    fleet.hub_api.delete(account).await?;
    of_hub.all_end().await?;
    of_hub.audited(fleet, 5, "rejects the token").await?;
    of_cluster.all_live(fleet).await?;
    fleet.cluster("cluster1").api.delete(account).await?;
    of_cluster.all_end().await?;
    let line = format!("Audit-ID {}: the API server rejects the token", of_cluster.name);
    eventually("the agent logs each ending", async || {
        let count = fleet.cluster("cluster1").agent.pod(0).envoy.log().matches(&line).count();
        (count == 5).then_some(()).with_context(|| format!("{count} lines"))
    })
    .await?;
    bystander.all_live(fleet).await
}

/// Calls as `user` until twice the grace period has passed, and then stops.
async fn others_outlive_the_credential(fleet: &Fleet, open: &mut Open, user: &Client) -> Result<()> {
    let (until, elsewhere) = (unix_time() + 2 * GRACE, user.at(fleet.hub.pod(1).addresses.users));
    while unix_time() < until {
        elsewhere.get("/cluster1/version").send().await?.ok()?;
        open.others_live().await?;
    }
    open.others_end().await?;
    open.audited(fleet, 4, "has not authenticated").await
}

#[tokio::test]
async fn at_expiry_a_watch_ends_cleanly_and_the_others_last_while_their_user_authenticates() -> Result<()> {
    let Streams { fixture: Fixture { fleet, .. }, issuer, .. } = STREAMS.get().await?;
    let lasting = fleet.client().token(issuer.sign("1", json!({"sub": "expiring"}))?);
    Open::of(&fleet.client().token(fleet.alice()).at(fleet.hub.pod(0).addresses.users)).await?;
    let mut open = eventually("the streams open", async || {
        let token = issuer.sign("1", json!({"sub": "expiring", "exp": unix_time().as_secs() + 5}))?;
        let client = fleet.client().token(token).at(fleet.hub.pod(0).addresses.users);
        Open::on(&client, &mut client.http2().connect().await?).await
    })
    .await?;
    assert!(open.watch_ends().await?, "the watch was reset");
    others_outlive_the_credential(fleet, &mut open, &lasting).await?;
    open.audited(fleet, 5, "has expired").await
}

#[tokio::test]
async fn an_opaque_token_that_stops_working_ends_its_watch_and_the_others_last_likewise() -> Result<()> {
    let fixture = &STREAMS.get().await?.fixture;
    let (fleet, first) = (&fixture.fleet, token_of(&json!({"username": "opaque", "uid": "1"})));
    let mut open = Open::of(&fleet.client().token(&first).at(fleet.hub.pod(0).addresses.users)).await?;
    fixture.webhook.reject(&first);
    open.watch_ends().await?;
    others_outlive_the_credential(fleet, &mut open, &fixture.client_of(&json!({"username": "opaque", "uid": "2"})))
        .await
}
