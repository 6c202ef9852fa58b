//! Authentication while the hub's API server is down, its webhook fails, or it is flooded.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use super::*;

const REVIEWS_PER_SECOND: u64 = 20;

static FAULTY_HUB: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    let values = json!({"limits": {"reviewsPerSecond": REVIEWS_PER_SECOND}});
    Box::pin(Fixture::start(Fleet::builder().record_api("cluster1").hub_values(values)))
});

/// Runs the tests serially, so that only one fault is active.
async fn fixture() -> Result<(&'static Fixture, MutexGuard<'static, ()>)> {
    static SERIAL: Mutex<()> = Mutex::const_new(());
    let serial = SERIAL.lock().await;
    let fixture = FAULTY_HUB.get().await?;
    let newcomer = || async {
        fixture
            .client_of(&json!({"username": rand::random::<u32>().to_string()}))
            .whoami("/cluster1")
            .send()
            .await?
            .user()
    };
    eventually("the last trouble is over", newcomer).await?;
    Ok((fixture, serial))
}

/// Watches of a hub user and of the cluster's own account, both on one ConfigMap.
struct Watches(Vec<Streaming>, &'static str);

impl Watches {
    async fn open(fleet: &Fleet, name: &'static str) -> Result<Self> {
        let api = &fleet.cluster("cluster1").api;
        api.bind(Some("demo"), "view", "User", "system:serviceaccount:demo:watcher").await?;
        let target = format!("/cluster1/api/v1/namespaces/demo/configmaps?watch&fieldSelector=metadata.name%3D{name}");
        let mut watches = Vec::new();
        for token in [fleet.alice().into(), api.service_account_token("demo", "watcher", &[]).await?] {
            let open = || async {
                let watch = fleet.client().token(&token).get(&target).stream().await?;
                ensure!(watch.status == 200, "{}", watch.status);
                Ok(watch)
            };
            watches.push(eventually("the watch opens", open).await?);
        }
        Ok(Self(watches, name))
    }

    async fn still_deliver(self, fleet: &Fleet) -> Result<()> {
        let api = &fleet.cluster("cluster1").api;
        api.create("/api/v1/namespaces/demo/configmaps", json!({"metadata": {"name": self.1}})).await?;
        for mut watch in self.0 {
            assert_eq!(watch.next_json().await?["type"], "ADDED");
        }
        Ok(())
    }
}

#[tokio::test]
async fn with_the_hub_api_server_down_uncached_tokens_get_503_and_watches_continue() -> Result<()> {
    let (fixture, _serial) = fixture().await?;
    let fleet = &fixture.fleet;
    let watches = Watches::open(fleet, "after-the-outage").await?;
    let own_token = fleet.cluster("cluster1").api.service_account_token("demo", "unseen", &[]).await?;
    let unseen = [token_of(&json!({"username": "unseen"})), own_token, "wrong".into()];
    let refused =
        async || {
            try_join_all(unseen.iter().map(async |token| {
                fleet.client().token(token).get("/cluster1/version").send().await?.status_message(503)
            }))
            .await
        };

    fleet.hub_api.process.signal(Signal::SIGSTOP)?;
    let while_frozen = refused().await;
    fleet.hub_api.process.kill();
    let while_gone = refused().await;
    // Each open stream's token is revalidated twice more, and both attempts fail.
    let reviews =
        async || fleet.hub.pod(0).envoy_admin("/stats?filter=^cluster.reviews.upstream_cx_connect_fail$").await;
    let mut checked = Ok(());
    for _ in 0..2 {
        let before = reviews().await?;
        let changed = || async { (reviews().await? != before).then_some(()).context("not yet") };
        checked = checked.and(eventually("the streams are checked", changed).await);
    }
    let delivered = watches.still_deliver(fleet).await;
    fleet.hub_api.start().await?;
    while_frozen.and(while_gone).and(checked).and(delivered)?;
    assert!(unseen.iter().all(|token| !fixture.was_forwarded(token)));
    for token in &unseen[..2] {
        eventually("it is served again", || async {
            fleet.client().token(token).get("/cluster1/version").send().await?.ok()
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn rules_1_and_2_hold_while_a_webhook_authenticator_on_the_hub_is_failing() -> Result<()> {
    let (fixture, _serial) = fixture().await?;
    let fleet = &fixture.fleet;
    let token = token_of(&json!({"username": "unlucky"}));
    let own_token = fleet.cluster("cluster1").api.service_account_token("demo", "lucky", &[]).await?;
    let (before, client) = (fixture.webhook.reviews(), fleet.client());
    fixture.webhook.set_failing(true);
    let answers =
        try_join_all([&token, &own_token, fleet.alice()].map(|token| client.token(token).whoami("/cluster1").send()))
            .await;
    fixture.webhook.set_failing(false);
    let answers = answers?;

    // The API server's answer is the same as for a wrong token.
    answers[0].status_message(401)?;
    assert!(fixture.webhook.reviews() > before && !fixture.was_forwarded(&token));
    assert_eq!(answers[1].user()?["username"], "system:serviceaccount:demo:lucky");
    assert_eq!(answers[2].user()?["username"], "alice");
    eventually("the webhook's users are back", || async {
        client.token(&token).whoami("/cluster1").send().await?.user()
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn a_flood_of_bad_tokens_is_bounded_and_delays_no_authenticated_caller() -> Result<()> {
    const UNAUTHENTICATED_CLIENTS: usize = 8;
    const TOKENS_EACH: usize = 300;
    const TOKEN_BYTES: usize = 20 * 1024;
    let (fixture, _serial) = fixture().await?;
    let fleet = &fixture.fleet;
    let watches = Watches::open(fleet, "after-the-flood").await?;
    // It looks like a managed cluster's own token, so the sidecar is asked about its signature too.
    let forged = |number: usize| {
        let parts = [
            json!({"alg": "RS256", "kid": "other"}),
            json!({"sub": format!("system:serviceaccount:a:{number}"), "kubernetes.io": {}}),
        ];
        let encode = |part: &Value| base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, part.to_string());
        format!("{}.{}.{}", encode(&parts[0]), encode(&parts[1]), "A".repeat(TOKEN_BYTES))
    };
    let envoy = usage::pids([&fleet.hub.pod(0).envoy])?;
    let (memory, reviews, began) = (usage::anonymous_mebibytes(&envoy)?, fixture.webhook.reviews(), Instant::now());
    let send_bad_tokens = async |first: usize| {
        let (client, mut limited) = (fleet.client(), 0);
        let mut connection = client.connect().await?;
        let mut number = first * 1_000_000;
        // It must outlast the authenticated caller's cache entry.
        while number % 1_000_000 < TOKENS_EACH || began.elapsed() < Duration::from_secs(2 * CACHE_SECONDS) {
            let token = if number.is_multiple_of(2) { forged(number) } else { format!("{number:0>TOKEN_BYTES$}") };
            let answer = client.token(token).get("/cluster1/api").send_on(&mut connection).await?;
            ensure!(
                answer.status == 401 || (answer.status == 429 && answer.header("retry-after").is_some()),
                "{answer:?}"
            );
            limited += usize::from(answer.status == 429);
            number += 1;
        }
        Ok(limited)
    };
    let known = async {
        let alice = fleet.client().token(fleet.alice());
        let mut connection = alice.connect().await?;
        loop {
            alice.get("/cluster1/version").send_on(&mut connection).await?.success()?;
        }
    };
    let limited: usize = tokio::select! {
        counts = try_join_all((0..UNAUTHENTICATED_CLIENTS).map(send_bad_tokens)) => counts?.into_iter().sum(),
        failed = known => return failed,
    };

    let (reviews, seconds) = ((fixture.webhook.reviews() - reviews) as u64, began.elapsed().as_secs() + 2);
    assert!(limited > 0 && reviews > 0 && reviews <= REVIEWS_PER_SECOND * seconds, "{reviews} reviews in {seconds} s");
    let growth = usage::anonymous_mebibytes(&envoy)? - memory;
    assert!(growth < 16.0, "Envoy grew by {growth:.1} MiB, as if it kept the tokens");
    watches.still_deliver(fleet).await
}
