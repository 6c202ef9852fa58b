//! Thousands of requests wait for one lookup of each kind, and are refused, resumed or reset.

use std::{collections::BTreeMap, future::ready};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::stream;
use http::Response;
use serde_json::json;
use spokegate_tests::*;

use crate::{
    fixture::{next_value, serial, service, touch_in, watch},
    mode::sized,
};

const WAITERS: usize = 10_000;
/// The recorder answers here, with a body that never ends.
const ENDLESS: &str = "/apis/endless.example";

struct Fixture {
    fleet: Fleet,
    issuer: TokenIssuer,
    callers: Authority,
}

impl Fixture {
    async fn start() -> Result<Self> {
        let (issuer, callers) = (TokenIssuer::start()?, Authority::new("callers")?);
        // So that requests wait only for the lookup under test, and hit no limit first. A hundredth may wait for keys.
        let limits = json!({"streamsPerCluster": 200 * WAITERS});
        let authentication = json!({"jwt": [issuer.authenticator], "cacheSeconds": 600});
        let builder = Fleet::builder().record_api("cluster1").pass_through();
        let builder =
            builder.hub_values(json!({"authentication": authentication, "limits": limits, "gate": {"enabled": true}}));
        let fleet = builder.agent_values(json!({"limits": limits})).start().await?;
        fleet.hub_api.bind(None, "spokegate-connect", "Group", "dev").await?;
        fleet.trust_callers_of(&callers).await?;
        let cluster = fleet.cluster("cluster1");
        let endless = |_| ready(Response::new(streamed(stream::pending::<Bytes>())));
        cluster.recorder.as_ref().context("not recorded")?.respond(ENDLESS, endless);
        cluster.api.external_service("demo", "echo", 1).await?;
        fleet.expose("- {namespace: demo, service: echo, protocol: http, access: rbac}").await?;
        Ok(Self { fleet, issuer, callers })
    }
}

async fn open_requests(pod: &Pod) -> Result<usize> {
    let stats = pod.envoy_admin("/stats?filter=^http.gateway.downstream_rq_active$").await?;
    Ok(stats.rsplit(' ').next().context("no such gauge")?.trim().parse()?)
}

/// Returns once the feed has answered another poll.
async fn wait_for_feed(pod: &Pod) -> Result<()> {
    let answers = || pod.envoy_admin("/stats?filter=^cluster.feed.upstream_rq_200$");
    let before = answers().await?;
    eventually("the feed answers", || async { (answers().await? != before).then_some(()).context("not yet") }).await
}

/// Delays the server's response until the whole burst waits in `pod`. A lookup times out after 4 s, so
/// on a busy machine that takes more than one attempt.
async fn waiting(pod: &Pod, server: &Process, burst: impl AsyncFn() -> Result<Burst>) -> Result<Burst> {
    let all_wait = async || {
        let before = open_requests(pod).await?;
        let mut burst = burst().await?;
        let expected = before + burst.count;
        let all_open = eventually("all wait", || async {
            (open_requests(pod).await? >= expected).then_some(()).context("not yet")
        });
        tokio::select! {
            open = all_open => open.map(|()| burst),
            answer = burst.first_status() => anyhow::bail!("one had the status {answer:?} before all were waiting"),
        }
    };
    let attempt = || async {
        // A sidecar that stays frozen over several attempts silences the feed, and then nothing waits.
        if server.pid() == pod.sidecar.pid() {
            server.signal(Signal::SIGCONT)?;
            wait_for_feed(pod).await?;
        }
        server.signal(Signal::SIGSTOP)?;
        all_wait().await
    };
    let burst = eventually("all wait at once", attempt).await;
    server.signal(Signal::SIGCONT)?;
    burst
}

/// All get `status`, unless the lookup timed out at the last moment.
async fn all_get(status: u16, what: &str, burst: impl AsyncFn() -> Result<Burst>) -> Result<()> {
    let attempt = || async {
        let mut burst = burst().await?;
        let statuses = burst.statuses().await?;
        ensure!(statuses == BTreeMap::from([(status, burst.count)]), "{statuses:?}");
        Ok(())
    };
    eventually(&format!("all that wait for {what} get a {status}"), attempt).await
}

#[tokio::test]
async fn the_filter_survives_many_waiters_on_each_kind_of_lookup() -> Result<()> {
    let _serial = serial().await;
    let Fixture { fleet, issuer, callers } = &Fixture::start().await?;
    let (hub, cluster, nobody) = (&*fleet.hub.pod(0), &*fleet.cluster("cluster1"), &fleet.client());
    let alice = nobody.token(fleet.alice());
    eventually("the gate lets alice in", || async { alice.get("/cluster1/version").send().await?.ok() }).await?;
    let mut bystander = watch(&alice, "lookups").stream().await?;
    let (hub_api, sidecar) = (&fleet.hub_api.process, &hub.sidecar);
    let unique = || format!("n{}", rand::random::<u64>());
    let account = async || cluster.api.service_account_token("demo", &unique(), &[]).await;
    // The hub's own refusal, once the caller is authenticated.
    let not_exposed = "/cluster1/api/v1/namespaces/demo/services/hidden/proxy-service/";

    all_get(401, "a TokenReview", async || {
        waiting(hub, hub_api, async || nobody.token(unique()).burst(WAITERS, "/cluster1/version", &[]).await).await
    })
    .await?;
    all_get(403, "the gate", async || {
        let unauthorized = nobody.token(fleet.hub_api.service_account_token("default", &unique(), &[]).await?);
        unauthorized.get("/elsewhere/version").send().await?.status_message(403)?;
        waiting(hub, hub_api, async || unauthorized.burst(WAITERS, "/cluster1/version", &[]).await).await
    })
    .await?;
    all_get(403, "a certificate", async || {
        let carol = nobody.certificate(&callers.client("carol", &["dev"])?);
        waiting(hub, sidecar, async || carol.burst(WAITERS, not_exposed, &[]).await).await
    })
    .await?;
    all_get(403, "an OIDC signature", async || {
        let olga = nobody.token(issuer.sign("1", json!({"jti": unique()}))?);
        waiting(hub, sidecar, async || olga.burst(WAITERS, not_exposed, &[]).await).await
    })
    .await?;
    all_get(401, "an issuer's keys", async || {
        let olga = nobody.token(issuer.sign(&unique(), json!({}))?);
        waiting(hub, sidecar, async || olga.burst(WAITERS, not_exposed, &[]).await).await
    })
    .await?;
    for (what, server) in [("a cluster's signature", sidecar), ("the hub's keys", hub_api)] {
        all_get(401, what, async || {
            let own = nobody.token(account().await?);
            own.get("/elsewhere/version").send().await?.status_message(401)?;
            waiting(hub, server, async || own.burst(WAITERS, "/cluster1/version", &[]).await).await
        })
        .await?;
    }

    // On a busy machine, the steps below miss the lookup's timeout with the full number, and must repeat.
    let waiters = sized(WAITERS / 2, WAITERS);
    let (agent, cluster_api) = (&*cluster.agent.pod(0), &cluster.api.process);
    let as_hub = fleet.agent_client("cluster1").await.map(|(client, certificate)| client.certificate(&certificate))?;
    all_get(403, "the agent's TokenReview", async || {
        let (own, target) = (as_hub.token(account().await?), service("", "/"));
        waiting(agent, cluster_api, async || own.burst(waiters, &target[1..], &[]).await).await
    })
    .await?;
    all_get(403, "the agent's SubjectAccessReview", async || {
        let headers = [("x-spokegate-identity", r#"{"username":"eve"}"#), ("impersonate-user", &unique())];
        waiting(agent, cluster_api, async || as_hub.burst(waiters, "/version", &headers).await).await
    })
    .await?;

    // Their callers disconnect before the lookup completes.
    drop(waiting(hub, hub_api, async || nobody.token(unique()).burst(waiters, "/cluster1/version", &[]).await).await?);

    // They are resumed, and later reset.
    fleet.hub_api.bind(None, "spokegate-connect", "User", "system:serviceaccount:default:leaver").await?;
    let resumed = || async {
        let leaver = nobody.token(fleet.hub_api.service_account_token("default", "leaver", &[]).await?);
        let target = format!("/cluster1{ENDLESS}");
        let mut burst = waiting(hub, hub_api, async || leaver.burst(waiters, &target, &[]).await).await?;
        let statuses = burst.statuses().await?;
        ensure!(statuses == BTreeMap::from([(200, waiters)]), "{statuses:?} {:?}", burst.sample(503).await);
        Ok(burst)
    };
    let open = eventually("all are resumed", resumed).await?;
    fleet.hub_api.delete("/api/v1/namespaces/default/serviceaccounts/leaver").await?;
    assert_eq!(open.resets().await?, waiters);

    touch_in(fleet, "lookups", "after").await?;
    assert_eq!(next_value(&mut bystander).await?, "after");
    Ok(())
}
