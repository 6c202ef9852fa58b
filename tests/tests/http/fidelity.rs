//! Requests and responses pass unchanged, with no needless TokenReviews or connections.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use http::{Response, Version};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{ECHO, Fixture};

#[tokio::test]
async fn paths_and_queries_arrive_byte_for_byte() -> Result<()> {
    let fixture = Fixture::get().await?;
    for client in fixture.both_versions() {
        for rest in [
            "/",
            "//double///slashes//",
            "/a%2Fb%2fc%5C",
            "/%41%7e%25%2525%c3%A9",
            "/broken%zz%",
            "/system:node;v=1,@+$!*'()",
            "/..dots../...",
            "/cluster1/api",
            "?",
            "?labelSelector=a%3Db,c+in+(d%20e)&&a=1&a=2&flag",
            "/x?next=/../..//y?z&access_token=%FF",
        ] {
            let target = format!("{ECHO}{rest}");
            let echoed = client.get(format!("/cluster1{target}")).send().await?.ok().context(rest)?;
            assert_eq!(echoed["target"], target);
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_bare_prefix_is_the_api_server_s_root() -> Result<()> {
    let fixture = Fixture::get().await?;
    for (sent, arrived) in [("/cluster1?bare", "/?bare"), ("/cluster1/?slash", "/?slash")] {
        fixture.alice.get(sent).send().await?;
        assert_eq!(fixture.recorder().last(arrived).context(sent)?.target, arrived);
    }
    Ok(())
}

#[tokio::test]
async fn methods_and_ordinary_headers_arrive_unchanged() -> Result<()> {
    let fixture = Fixture::get().await?;
    for client in fixture.both_versions() {
        for method in ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] {
            let call = client.request(method, format!("/cluster1{ECHO}/methods")).header("user-agent", "test/1 (é)");
            let call = call.header("accept", "application/json;as=Table").header("x-twice", "1").header("x-twice", "2");
            call.send().await?.success()?;
            let seen = fixture.recorder().last("/methods").context("not seen")?;
            assert_eq!(seen.method, method);
            assert_eq!(seen.all("user-agent"), ["test/1 (é)"]);
            assert_eq!(seen.all("accept"), ["application/json;as=Table"]);
            assert_eq!(seen.all("x-twice"), ["1", "2"]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_cluster_s_own_errors_and_warnings_come_back_unchanged() -> Result<()> {
    let fixture = Fixture::get().await?;
    fixture.recorder().respond("/apis/busy.example", |_| async {
        let warnings = (0..200).map(|number| format!("299 - \"warning {number}\""));
        let head = warnings.fold(Response::builder(), |head, warning| head.header("warning", warning));
        head.status(503).header("retry-after", "7").body(full("not a Status")).unwrap()
    });
    for client in fixture.both_versions() {
        let answer = client.post("/cluster1/apis/busy.example").send().await?;
        assert_eq!((answer.status, answer.text().as_str()), (503, "not a Status"));
        assert_eq!(answer.header("retry-after"), Some("7"));
        assert_eq!(answer.headers.get_all("warning").iter().count(), 200);
    }
    let attempts = fixture.recorder().requests().into_iter().filter(|seen| seen.target == "/apis/busy.example");
    assert_eq!(attempts.count(), 2, "a write is never sent twice");
    Ok(())
}

#[tokio::test]
async fn only_the_api_server_limits_the_size_of_an_object() -> Result<()> {
    let fixture = Fixture::get().await?;
    let path = "/cluster1/api/v1/namespaces/demo/configmaps";
    let object = |bytes| json!({"metadata": {"generateName": "large-"}, "data": {"x": "x".repeat(bytes)}});
    for client in fixture.both_versions() {
        let created = client.post(path).json(&object(1_000_000)).send().await?.ok()?;
        assert_eq!(created["data"]["x"].as_str().map(str::len), Some(1_000_000));
        // Nearly the 3 MiB that it reads, and more than a ConfigMap may hold.
        let refusal = client.post(path).json(&object(3_000_000)).send().await?.status_message(422)?;
        assert!(refusal.contains("Too long"), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn concurrent_calls_share_one_token_review_and_pooled_connections() -> Result<()> {
    let fixture = Fixture::get().await?;
    // A fleet of its own would be exact, but other tests only add one TokenReview for each of their tokens.
    let reviews = || {
        let is_review = |event: &&Value| event["objectRef"]["resource"] == "tokenreviews";
        fixture.fleet.hub_api.audit_events().iter().filter(is_review).count()
    };
    let before = reviews();
    let newcomer = fixture.fleet.client().http2().token(fixture.fleet.hub_api.token("newcomer"));
    let connection = newcomer.connect().await?;
    let call = || async {
        let mut connection = connection.share().context("not HTTP/2")?;
        newcomer.get(format!("/cluster1{ECHO}/pooled")).send_on(&mut connection).await?.ok()
    };
    for _ in 0..4 {
        try_join_all((0..50).map(|_| call())).await?;
    }
    let made = reviews() - before;
    assert!((1..10).contains(&made), "{made} reviews for 200 calls");

    let seen: Vec<RecordedRequest> =
        fixture.recorder().requests().into_iter().filter(|seen| seen.contains("/pooled")).collect();
    assert!(seen.iter().all(|seen| seen.version == Version::HTTP_2));
    let connections: std::collections::BTreeSet<usize> = seen.iter().map(|seen| seen.connection).collect();
    assert_eq!((seen.len(), connections.len()), (200, 1));
    Ok(())
}
