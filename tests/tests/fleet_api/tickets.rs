//! Trust rule 13, with the test in the place of the fleet API: what a ticket is good for, and for how long.

use std::time::SystemTime;

use super::{
    stand_in::{OpenRequest, TICKET},
    *,
};

const WHOAMI: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

async fn open(fixture: &Fixture, user: &str, target: impl AsRef<str>) -> Result<OpenRequest> {
    fixture.stand_in.open(fixture.at_stand_in(fixture.user(user)?).get(target)).await
}

#[tokio::test]
async fn rule_13_the_fleet_api_gets_a_ticket_and_never_the_credential() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let call = fixture.at_stand_in(fixture.fleet.client().token(fixture.fleet.alice())).get("/_fleet/all/version");
    let call = call.header("cookie", "session=secret").header("x-api-key", "secret").header(TICKET, "0.secret");
    let call = call.header("sec-websocket-protocol", "base64url.bearer.authorization.k8s.io.secret");
    let open = fixture.stand_in.open(call.header("x-spokegate-caller", r#"{"user":"secret"}"#)).await?;
    let headers = format!("{:?}", open.head.headers);
    ensure!(!headers.contains(fixture.fleet.alice()) && !headers.contains("secret"), "{headers}");
    let caller: Value = serde_json::from_slice(open.head.headers["x-spokegate-caller"].as_bytes())?;
    assert_eq!(caller["user"], "alice");
    assert_eq!(open.response.headers["content-security-policy"], "sandbox");
    Ok(())
}

#[tokio::test]
async fn rule_13_a_cluster_is_asked_as_the_caller_whatever_the_fleet_api_claims() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, review) =
        (&fixture.fleet, json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}));
    let open = fixture.stand_in.open(fixture.at_stand_in(fixture.user("ann")?).whoami("/_fleet/all")).await?;
    let call = open.inner.request("POST", format!("/cluster1{WHOAMI}")).json(&review);
    let call = call.header("authorization", format!("Bearer {}", fleet.alice())).header("impersonate-user", "root");
    let call = call.header("x-spokegate-identity", r#"{"username":"root"}"#).header("audit-id", "forged");
    assert_eq!(call.header("x-forwarded-for", "192.0.2.1").send().await?.user()?["username"], "oidc:ann");

    let recorder = fleet.cluster("cluster1");
    let recorder = recorder.recorder.as_ref().context("not recorded")?;
    assert!(recorder.saw(&open.id) && !recorder.saw(&open.inner.ticket) && !recorder.saw("192.0.2.1"));
    let id = open.id.clone();
    drop(open);
    let records = audited(&fleet.hub.pod(1), &id, 2).await?;
    let inner = records.iter().find(|record| record["cluster"] == "cluster1").context("no inner record")?;
    let outer = records.iter().find(|record| record["cluster"].is_null()).context("no outer record")?;
    assert_eq!([&outer["user"], &outer["signIn"], &outer["source"]], ["oidc:ann", "oidc", "127.0.0.1"]);
    for key in ["user", "signIn", "source", "verb", "resource", "fleetRequest"] {
        ensure!(outer[key].is_string() && outer[key] == inner[key], "{key}: {outer} {inner}");
    }
    Ok(())
}

#[tokio::test]
async fn rule_13_a_ticket_is_good_only_for_the_kind_of_call_that_its_caller_made() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    fixture.fleet.cluster("cluster1").api.create(CONFIG_MAPS, json!({"metadata": {"name": "kinds"}})).await?;
    let calls = [
        ("GET", "/apis".to_owned()),
        ("GET", format!("{CONFIG_MAPS}/kinds")),
        ("GET", CONFIG_MAPS.into()),
        ("GET", format!("{CONFIG_MAPS}?watch=1")),
        ("GET", "/api/v1/namespaces/demo/secrets".into()),
        ("GET", "/api/v1/namespaces/demo/pods/a/log".into()),
        ("GET", format!("{CONFIG_MAPS}/another")),
        ("GET", format!("{CONFIG_MAPS}%2F..%2Fsecrets")),
        ("DELETE", format!("{CONFIG_MAPS}/kinds")),
        ("POST", WHOAMI.into()),
    ];
    for (outer, permitted) in [
        ("/_fleet/clusters".to_owned(), &[][..]),
        ("/_fleet/all/version".into(), &[0]),
        (format!("/_fleet/all{CONFIG_MAPS}/kinds@cluster1"), &[0, 1]),
        (format!("/_fleet/all{CONFIG_MAPS}/kinds@twin"), &[0]),
        (format!("/_fleet/all{CONFIG_MAPS}"), &[0, 2]),
        (format!("/_fleet/all{CONFIG_MAPS}?watch=1"), &[0, 2, 3]),
        (format!("/_fleet/only/twin{CONFIG_MAPS}"), &[]),
    ] {
        let open = open(fixture, "kim", &outer).await?;
        for (index, (method, target)) in calls.iter().enumerate() {
            let response = open.inner.request(method, format!("/cluster1{target}")).stream().await?;
            if permitted.contains(&index) {
                assert_eq!(response.status, 200, "{outer}: {target}");
            } else {
                let message = response.collect().await?.status_message(403)?;
                ensure!(message.contains("the ticket is not for this call"), "{outer}: {target}: {message}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn rule_13_a_ticket_works_on_every_worker_and_ends_with_its_request() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let open = open(fixture, "tom", format!("/_fleet/all{CONFIG_MAPS}?watch=1")).await?;
    let (inner, id, mut watches) = (open.inner.clone(), open.id.clone(), Vec::new());
    // Envoy gives each connection to the worker that has the fewest.
    let workers_used = || async {
        let stats =
            fixture.fleet.hub.pod(1).envoy_admin("/stats?filter=inner.sock.worker_..downstream_cx_active").await?;
        anyhow::Ok(stats.lines().filter(|line| !line.ends_with(": 0")).count())
    };
    while watches.len() < 4 || workers_used().await? < 2 {
        watches.push(inner.get(format!("/cluster1{CONFIG_MAPS}?watch=1")).stream().await?);
        ensure!(watches.len() < 50 && watches.iter().all(|watch| watch.status == 200), "{} watches", watches.len());
    }
    drop(open);
    let count = watches.len();
    for watch in watches {
        let error = watch.collect().await.err().context("the watch ended cleanly")?;
        ensure!(format!("{error:#}").contains("the stream broke"), "{error:#}");
    }
    for _ in 0..4 {
        inner.get("/cluster1/version").send().await?.status_message(401)?;
    }
    let records = audited(&fixture.fleet.hub.pod(1), &id, 2 * (count + 1)).await?;
    assert_eq!(records.iter().filter(|record| record["ended"] == "its fleet request has ended").count(), count);
    Ok(())
}

#[tokio::test]
async fn rule_13_a_fleet_watch_ends_with_its_credential_and_its_inner_streams_with_it() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (hub, cluster) = (&fixture.fleet.hub_api, fixture.fleet.cluster("cluster1"));
    cluster.api.bind(Some("demo"), "view", "User", "cluster:hub:system:serviceaccount:default:leaver").await?;
    let expiry = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + 8;
    let tokens =
        [fixture.issuer.sign("1", json!({"exp": expiry}))?, hub.service_account_token("default", "leaver", &[]).await?];
    let mut watches = Vec::new();
    for token in tokens {
        let call =
            fixture.at_stand_in(fixture.fleet.client().token(token)).get(format!("/_fleet/all{CONFIG_MAPS}?watch=1"));
        let open = fixture.stand_in.open(call).await?;
        let watch = || async {
            let watch = open.inner.get(format!("/cluster1{CONFIG_MAPS}?watch=1")).stream().await?;
            ensure!(watch.status == 200, "{:?}", watch.collect().await?);
            Ok(watch)
        };
        watches.push((eventually("the binding counts", watch).await?, open));
    }
    // The real fleet API ends the watch cleanly at this time.
    ensure!(watches[0].1.head.uri.query().is_some_and(|query| query.starts_with("timeoutSeconds=")), "no timeout");
    hub.delete("/api/v1/namespaces/default/serviceaccounts/leaver").await?;
    for (inner, open) in watches {
        for stream in [open.response, inner] {
            let error = stream.collect().await.err().context("the watch ended cleanly")?;
            ensure!(format!("{error:#}").contains("the stream broke"), "{error:#}");
        }
        open.inner.get("/cluster1/version").send().await?.status_message(401)?;
    }
    Ok(())
}

#[tokio::test]
async fn rule_13_no_outside_request_passes_for_an_inner_one_nor_the_reverse() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, open) = (&fixture.fleet, open(fixture, "una", "/_fleet/all/version").await?);
    let inner = &open.inner;
    inner.get("/cluster1/version").send().await?.ok()?;

    for client in [fleet.client(), fleet.client().http2()].map(|client| fixture.at_stand_in(client)) {
        client.get("/cluster1/version").header(TICKET, &inner.ticket).send().await?.status_message(401)?;
        for target in ["/_fleet/spokes", "/_fleet/gate/cluster1"] {
            client.token(fleet.alice()).get(target).header(TICKET, &inner.ticket).send().await?.status_message(400)?;
        }
    }
    let with_token = inner.client.token(fleet.alice());
    for target in ["/cluster1/version", "/_fleet/all/version", "/_fleet/spokes", "/_fleet/login"] {
        assert!(with_token.get(target).send().await?.status_message(401)?.contains("inner listener"));
    }
    let (slot, secret) = inner.ticket.split_once('.').context("no slot")?;
    for ticket in [format!("{slot}."), format!("{slot}.{}", &secret[1..]), format!("4095.{secret}"), secret.into()] {
        inner.client.get("/cluster1/version").header(TICKET, ticket).send().await?.status_message(401)?;
    }
    // A ticket is for the Envoy that made it.
    let other_replica = Client::unix(fleet.hub.pod(0).fleet_dir.join("inner.sock")).http2();
    other_replica.get("/cluster1/version").header(TICKET, &inner.ticket).send().await?.status_message(401)?;
    // Nor does one ticket lead to another.
    inner.get(format!("/_fleet/all{CONFIG_MAPS}")).send().await?.status_message(400).map(drop)
}

#[tokio::test]
async fn rule_13_a_suspension_holds_for_a_ticket_that_is_already_open() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let open = open(fixture, "sam", "/_fleet/all/version").await?;
    open.inner.get("/twin/version").send().await?.ok()?;
    fixture.fleet.hub_api.patch(format!("{SPOKES}/twin"), json!({"spec": {"suspended": true}})).await?;
    eventually("the suspension holds", || async {
        ensure!(open.inner.get("/twin/version").send().await?.status_message(503)?.contains("suspended"), "not yet");
        Ok(())
    })
    .await?;
    open.inner.get("/cluster1/version").send().await?.ok().map(drop)
}

#[tokio::test]
async fn rule_13_a_caller_has_a_bounded_number_of_fleet_requests_open() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let client = fixture.at_stand_in(fixture.user("greedy")?).http2();
    // The limit is for each worker, and one connection has one worker.
    let (mut connection, mut held) = (client.connect().await?, Vec::new());
    for _ in 0..8 {
        held.push(client.get("/_fleet/all/version").stream_on(&mut connection).await?);
    }
    assert!(held.iter().all(|response| response.status == 200));
    let refusal = client.get("/_fleet/all/version").send_on(&mut connection).await?.status_message(429)?;
    assert!(refusal.contains("fleet.requestsPerCaller"), "{refusal}");
    client.get("/cluster1/version").send_on(&mut connection).await?.ok()?;
    let another = fixture.at_stand_in(fixture.user("modest")?).http2();
    assert_eq!(another.get("/_fleet/all/version").stream_on(&mut connection).await?.status, 200);
    held.pop();
    eventually("a request that ends makes room", || async {
        let mut connection = connection.share().context("not HTTP/2")?;
        ensure!(client.get("/_fleet/all/version").stream_on(&mut connection).await?.status == 200, "not yet");
        Ok(())
    })
    .await
}
