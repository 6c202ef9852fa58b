//! Who writes the identity headers, and which credential goes with them.

use http::Version;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

const FORGED: &[(&str, &str)] = &[
    ("X-Spokegate-Identity", r#"{"username":"forged"}"#),
    ("x-spokegate-identity", r#"{"username":"forged"}"#),
    ("X-SPOKEGATE-UPSTREAM", "api-impersonated"),
    ("X-Spokegate-Server-Name", "forged"),
    ("X-Remote-User", "forged"),
    ("x-remote-user", "forged"),
    ("X_Remote_User", "forged"),
    ("X-Remote-Group", "forged"),
    ("X-Remote-Extra-Scopes", "forged"),
    ("X-Forwarded-For", "forged"),
    ("X-Forwarded-Host", "forged"),
    ("X-Forwarded-Proto", "forged"),
    ("X-Forwarded-Client-Cert", "Hash=forged"),
    ("X-Real-Ip", "forged"),
];

fn with_forged_headers(call: Call) -> Call {
    FORGED.iter().fold(call, |call, (name, value)| call.header(name, value))
}

#[tokio::test]
async fn rule_3_only_the_filter_writes_identity() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let hop_by_hop = "Impersonate-User, Impersonate-Group, X-Spokegate-Identity, TE";
    let check = |mark: &str| {
        let seen = fixture.seen(mark)?;
        assert!(!seen.contains("forged") && !seen.contains("x-spokegate"), "{seen:?}");
        assert!(seen.all("connection").iter().all(|value| value.eq_ignore_ascii_case("upgrade")), "{seen:?}");
        assert_eq!(seen.all("impersonate-user"), ["alice"]);
        assert_eq!(seen.all("impersonate-group"), ["dev", "ops", "system:authenticated"]);
        assert_eq!(seen.all("x-forwarded-for"), ["127.0.0.1"]);
        anyhow::Ok(())
    };
    with_forged_headers(fixture.alice.http2().get(echo("rule-3-two"))).send().await?.ok()?;
    with_forged_headers(fixture.alice.get(echo("rule-3-one")))
        .header("te", "trailers")
        .header("connection", hop_by_hop)
        .send()
        .await?
        .ok()?;
    with_forged_headers(fixture.alice.post(echo("rule-3-up")))
        .header("connection", hop_by_hop)
        .upgrade("SPDY/3.1")
        .await?;
    ["rule-3-two", "rule-3-one", "rule-3-up"].into_iter().try_for_each(check)?;
    with_forged_headers(fixture.fleet.client().get(echo("rule-3-nobody"))).send().await?.status_message(401)?;
    assert!(fixture.never_forwarded("rule-3-nobody"));
    Ok(())
}

#[tokio::test]
async fn rule_3_no_request_is_smuggled_in_an_upgrade_that_the_server_ignores() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    fixture
        .recorder(0)
        .respond("/ignores", |_| async { http::Response::new(streamed(futures::stream::pending::<Vec<u8>>())) });
    let second = b"GET /unfiltered HTTP/1.1\r\nHost: api\r\n\r\n";
    for (protocol, at_once) in [("SPDY/3.1", true), ("SPDY/3.1", false), ("websocket", true)] {
        let token = fixture.fleet.alice();
        let head =
            format!("Host: gateway\r\nAuthorization: Bearer {token}\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n");
        let first = format!("GET /cluster1/ignores HTTP/1.1\r\n{head}\r\n");
        let mut stream = fixture.alice.dial().await?;
        if at_once {
            stream.write_all(&[first.as_bytes(), second].concat()).await?;
        } else {
            stream.write_all(first.as_bytes()).await?;
            with_timeout("the head of the answer", stream.read_u8()).await??;
            stream.write_all(second).await?;
        }
        // The server would keep the stream open forever, so it is the gateway that closes it.
        drop(with_timeout("the gateway closes the stream", stream.read_to_end(&mut Vec::new())).await?);
    }
    assert!(fixture.never_forwarded("/unfiltered"));
    Ok(())
}

#[tokio::test]
async fn rule_4_the_agents_credential_can_only_impersonate_and_always_does() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let cluster = &fixture.clusters[0];
    fixture.alice.get(echo("rule-4")).send().await?.ok()?;
    let bearer = fixture.seen("rule-4")?.all("authorization").concat();
    let token = bearer.strip_prefix("Bearer ").context("no bearer token")?;
    let agent = cluster.api.client().token(token);
    let expected = format!("system:serviceaccount:{}:spokegate-impersonator", cluster.agent.namespace);
    assert_eq!(agent.whoami("").send().await?.user()?["username"], expected.as_str());

    let review = json!({"spec": {"namespace": cluster.agent.namespace}});
    let rules = agent.post("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews").json(&review).send().await?.ok()?;
    for rule in rules["status"]["resourceRules"].as_array().context("no rules")? {
        let everyone_has =
            rule["resources"].as_array().into_iter().flatten().all(|r| r.to_string().contains("selfsubject"));
        assert!(rule["verbs"] == json!(["impersonate"]) || everyone_has, "{rule}");
    }
    let with_credential = fixture.recorder(0).requests().into_iter().filter(|seen| seen.contains(token));
    assert!(
        with_credential.into_iter().all(|seen| seen.header("impersonate-user").is_some_and(|user| !user.is_empty()))
    );
    Ok(())
}

#[tokio::test]
async fn rule_4_pass_through_has_http1_connections_of_its_own() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let token = fixture.clusters[0].api.service_account_token("default", "rule-4", &[]).await?;
    fixture.alice.post(echo("pool-upgrade")).upgrade("SPDY/3.1").await?;
    fixture.alice.get(echo("pool-hub")).send().await?.ok()?;
    fixture.fleet.client().token(token).http2().get(echo("pool-own")).send().await?.ok()?;
    let (hub, own) = (fixture.seen("pool-hub")?, fixture.seen("pool-own")?);
    assert_eq!((hub.version, own.version), (Version::HTTP_2, Version::HTTP_11));
    let sharing = fixture.recorder(0).requests().into_iter().filter(|seen| seen.connection == own.connection);
    assert!(sharing.into_iter().all(|seen| !seen.contains("impersonate-user")));
    Ok(())
}

#[tokio::test]
async fn rule_5_a_hub_name_gains_no_built_in_permission() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let of = |user| fixture.fleet.client().token(fixture.fleet.hub_api.token(user));
    let admin = of("admin").whoami("/cluster1").send().await?.user()?;
    assert_eq!(admin["groups"], json!(["cluster:hub:system:masters", "system:authenticated"]));
    of("admin").get("/cluster1/api/v1/secrets").send().await?.status_message(403)?;
    assert!(of("cluster:hub:twin").get(echo("rule-5")).send().await?.status_message(403)?.contains("cluster:hub:"));
    assert!(of("node").get(echo("rule-5")).send().await?.status_message(403)?.contains("system:nodes"));
    assert!(fixture.never_forwarded("rule-5"));
    Ok(())
}
