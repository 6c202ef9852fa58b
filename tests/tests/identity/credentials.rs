//! The ways to send a token, and how long it stays valid.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::*;

const SUBPROTOCOL: &str = "sec-websocket-protocol";

fn subprotocol(token: &str) -> String {
    format!("base64url.bearer.authorization.k8s.io.{}", URL_SAFE_NO_PAD.encode(token))
}

#[tokio::test]
async fn a_browsers_websocket_authenticates_by_its_subprotocol() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, api) = (&fixture.fleet, &fixture.fleet.cluster("cluster1").api);
    api.create_namespace("sockets").await?;
    api.create("/api/v1/namespaces/sockets/configmaps", json!({"metadata": {"name": "seen-by-socket"}})).await?;
    api.bind(Some("sockets"), "view", "User", "browser").await?;
    api.bind(Some("sockets"), "view", "User", "system:serviceaccount:sockets:own").await?;
    let (hub_token, own_token) =
        (token_of(&json!({"username": "browser"})), api.service_account_token("sockets", "own", &[]).await?);
    let open = |token: &str| {
        let call = fleet
            .client()
            .get("/cluster1/api/v1/namespaces/sockets/configmaps?watch")
            .header("origin", "https://ui.test");
        call.header(SUBPROTOCOL, format!("{}, base64.binary.k8s.io", subprotocol(token))).upgrade("websocket")
    };
    for token in [&hub_token, &own_token] {
        let mut socket = eventually("the socket opens", || open(token)).await?;
        let mut frames = Vec::new();
        while !String::from_utf8_lossy(&frames).contains("seen-by-socket") {
            let read = with_timeout("a frame", tokio::io::AsyncReadExt::read_buf(&mut socket, &mut frames)).await??;
            ensure!(read > 0, "the socket closed after {:?}", String::from_utf8_lossy(&frames));
        }
    }
    assert!(!fixture.was_forwarded(&hub_token) && !fixture.was_forwarded(&subprotocol(&hub_token)));
    let refused = open("wrong").await.err().context("a wrong token opened a socket")?;
    assert!(refused.to_string().contains("401"), "{refused}");
    Ok(())
}

#[tokio::test]
async fn rules_1_and_2_hold_for_a_request_with_two_credentials() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, api) = (&fixture.fleet, &fixture.fleet.cluster("cluster1").api);
    let hub_token = token_of(&json!({"username": "two-ways"}));
    let elsewhere = fleet.hub_api.service_account_token("default", "two-ways", &["vault"]).await?;
    let own_token = api.service_account_token("demo", "two-ways", &[]).await?;
    let carol = fleet.client().certificate(&fleet.hub_api.authority.client("carol", &[])?);
    let untrusted = fleet.client().certificate(&Authority::new("untrusted")?.client("carol", &[])?);
    let with_second = |client: Client, token: &str| client.whoami("/cluster1").header(SUBPROTOCOL, subprotocol(token));
    for (call, name) in [
        (carol.token(&hub_token).whoami("/cluster1"), "carol"),
        (carol.token(&elsewhere).whoami("/cluster1"), "carol"),
        (with_second(carol.clone(), &hub_token), "carol"),
        (untrusted.token(&hub_token).whoami("/cluster1"), "two-ways"),
        (with_second(fleet.client().token(&hub_token), &elsewhere), "two-ways"),
        (with_second(fleet.client().token(&own_token), &hub_token), "system:serviceaccount:demo:two-ways"),
    ] {
        assert_eq!(call.send().await?.user()?["username"], name);
    }
    with_second(fleet.client().token(&elsewhere), &own_token).send().await?.status_message(401)?;
    let twice =
        fleet.client().token(&own_token).whoami("/cluster1").header("authorization", format!("Bearer {hub_token}"));
    twice.send().await?.status_message(400)?;
    assert!(fixture.was_forwarded(&own_token));
    for token in [hub_token, elsewhere] {
        assert!(!fixture.was_forwarded(&token) && !fixture.was_forwarded(&subprotocol(&token)));
    }
    Ok(())
}

#[tokio::test]
async fn a_deleted_service_account_is_refused_within_the_cache_time() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let hub = &fixture.fleet.hub_api;
    let token = hub.service_account_token("default", "leaver", &[]).await?;
    let through = || fixture.fleet.client().token(&token).whoami("/cluster1").send();
    through().await?.user()?;
    hub.delete("/api/v1/namespaces/default/serviceaccounts/leaver").await?;
    // The API server has its own cache. Our deadline starts when that rejects the token; the caller stays busy.
    let hub_refuses = || async {
        through().await?;
        let review = json!({"spec": {"token": token}});
        let review = hub.create("/apis/authentication.k8s.io/v1/tokenreviews", review).await?;
        ensure!(review["status"]["authenticated"] != true, "it still accepts the token");
        Ok(tokio::time::Instant::now())
    };
    let deadline = eventually("the hub refuses the token", hub_refuses).await? + Duration::from_secs(CACHE_SECONDS);
    loop {
        let (is_late, answer) = (tokio::time::Instant::now() > deadline, through().await?);
        if is_late || answer.status != 201 {
            answer.status_message(401)?;
            break;
        }
    }
    assert!(!fixture.was_forwarded(&token));
    Ok(())
}

/// A token of the release's ServiceAccount that is bound to a Secret, as a pod's token is to its pod.
async fn bound_token(api: &ApiServer, release: &Release, secret: &str) -> Result<String> {
    let namespace = format!("/api/v1/namespaces/{}", release.namespace);
    api.create(format!("{namespace}/secrets"), json!({"metadata": {"name": secret}})).await?;
    let request = json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": secret}}});
    let account = if release.namespace == "spokegate" { "spokegate-hub" } else { "spokegate-agent" };
    let granted = api.create(format!("{namespace}/serviceaccounts/{account}/token"), request).await?;
    granted["status"]["token"].as_str().map(Into::into).context("no token was granted")
}

#[tokio::test]
async fn the_sidecars_own_tokens_rotate_with_no_failed_request() -> Result<()> {
    let fixture = Fixture::start(Fleet::builder()).await?;
    let (fleet, cluster) = (&fixture.fleet, fixture.fleet.cluster("cluster1"));
    let sides = [(&fleet.hub_api, &fleet.hub), (&cluster.api, &cluster.agent)];
    let mut old_tokens = Vec::new();
    for (api, release) in sides {
        let token = bound_token(api, release, "old-token").await?;
        release.set_token(&token)?;
        let pod = release.pod(0);
        pod.kill();
        pod.start().await?;
        pod.wait_until_ready().await?;
        old_tokens.push(api.client().token(token));
    }
    fleet.wait_until_served("cluster1").await?;
    let right = json!([{"apiGroups": [""], "resources": ["users"], "verbs": ["impersonate"]}]);
    grant(&cluster.api, "busy", right).await?;

    // A new token and a new name each time, so that both sides must ask their API server.
    let call = async || {
        let number = rand::random::<u32>();
        let client = fixture.client_of(&json!({"username": "busy", "uid": number.to_string()}));
        client.whoami("/cluster1").header("impersonate-user", format!("user-{number}")).send().await?.user()
    };
    eventually("the right counts", &call).await?;
    let rotate = async {
        for (api, release) in sides {
            let token = bound_token(api, release, "new-token").await?;
            let extra = api.client().token(&token).whoami("").send().await?.user()?["extra"].take();
            release.set_token(&token)?;
            // The kubelet leaves minutes between a new token and the end of the old one.
            let is_taken = || async {
                let is_new =
                    |event: &Value| event["userAgent"] == "spokegate-filter" && event["user"]["extra"] == extra;
                api.audit_events().iter().any(is_new).then_some(()).context("the reviews bear the old one")
            };
            eventually("Envoy has the new token", is_taken).await?;
            api.delete(format!("/api/v1/namespaces/{}/secrets/old-token", release.namespace)).await?;
        }
        for old in &old_tokens {
            eventually("the old token is dead", || async { old.whoami("").send().await?.status_message(401) }).await?;
        }
        anyhow::Ok(())
    };
    let load = async {
        loop {
            call().await?;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        done = rotate => done?,
        failed = load => return failed,
    }
    call().await.map(drop)
}

#[tokio::test]
async fn a_browsers_certificate_does_not_authenticate_a_cross_site_image_request() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let browser = fleet.client().certificate(&fleet.hub_api.authority.client("carol", &[])?);
    let from = |site| browser.get("/cluster1/version").header("sec-fetch-site", site).send();
    for site in ["none", "same-origin"] {
        eventually("the certificate counts", || async { from(site).await?.ok() }).await?;
    }
    for site in ["cross-site", "same-site"] {
        from(site).await?.status_message(401)?;
    }
    Ok(())
}
