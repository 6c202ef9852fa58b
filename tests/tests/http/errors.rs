//! Each error of the gateway is a Kubernetes `Status` with the right code, and names its cause.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use spokegate_tests::*;

use crate::{ECHO, Fixture};

const SERVICES: &str = "/cluster1/api/v1/namespaces/demo/services";

/// The deadline for the error response when a cluster is unreachable.
const ERROR_DEADLINE: Duration = Duration::from_secs(5);

#[track_caller]
fn assert_refused(answer: &HttpResponse, code: u16, cause: &str) {
    let message = answer.status_message(code).unwrap();
    assert!(message.to_lowercase().contains(&cause.to_lowercase()), "{message:?} does not mention {cause:?}");
    // Envoy refuses oversized headers before the request has an id.
    assert!(code == 431 || answer.header("audit-id").is_some(), "{answer:?} has no Audit-ID");
}

/// Waits for a 503 that names `cause`; each call on the way must be answered promptly.
async fn until_unavailable(client: &Client, path: &str, cause: &str) -> Result<()> {
    let unavailable = || async {
        let asked = Instant::now();
        let answer = client.get(path).send().await?;
        assert!(asked.elapsed() < ERROR_DEADLINE, "{answer:?} took {:?}", asked.elapsed());
        let message = answer.status_message(503)?;
        anyhow::ensure!(message.contains(cause), "{message}");
        assert_refused(&answer, 503, cause);
        Ok(())
    };
    eventually(&format!("{path} is a 503 that says {cause:?}"), unavailable).await
}

#[tokio::test]
async fn a_malformed_request_is_a_400() -> Result<()> {
    for alice in Fixture::get().await?.both_versions() {
        assert_refused(&alice.get("/Cluster_1/api").send().await?, 400, "cluster name");
        assert_refused(&alice.get(format!("{SERVICES}/ftp:web:80:x/proxy-service/")).send().await?, 400, "Service");
        let twice = alice.get("/cluster1/api").header("authorization", "Bearer another");
        assert_refused(&twice.send().await?, 400, "Authorization");
        let group_alone = alice.get("/cluster1/api").header("impersonate-group", "dev");
        assert_refused(&group_alone.send().await?, 400, "--as");
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_cluster_prefix_is_reported() -> Result<()> {
    let alice = &Fixture::get().await?.alice;
    for path in ["/api/v1/pods", "/apis", "/version", "/openapi/v3", "/healthz", "/livez", "/readyz", "/metrics"] {
        assert_refused(&alice.get(path).send().await?, 400, "drops that prefix");
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_or_invalid_credential_is_a_401() -> Result<()> {
    let nobody = Fixture::get().await?.fleet.client();
    assert_refused(&nobody.get("/cluster1/api").send().await?, 401, "no credential");
    assert_refused(&nobody.token("made-up").get("/cluster1/api").send().await?, 401, "does not accept");
    let basic = nobody.get("/cluster1/api").header("authorization", "Basic YWxpY2U6YWxpY2U=");
    assert_refused(&basic.send().await?, 401, "bearer token");
    Ok(())
}

#[tokio::test]
async fn the_bearer_scheme_may_be_in_any_letter_case() -> Result<()> {
    let fleet = &Fixture::get().await?.fleet;
    for scheme in ["bearer", "BEARER"] {
        let call = fleet.client().get("/cluster1/api").header("authorization", format!("{scheme} {}", fleet.alice()));
        call.send().await?.ok()?;
    }
    Ok(())
}

#[tokio::test]
async fn a_caller_with_no_credential_cannot_tell_which_clusters_exist() -> Result<()> {
    let nobody = Fixture::get().await?.fleet.client();
    for rest in ["/api", "/api/v1/namespaces/demo/services/web/proxy-service/"] {
        let real = nobody.get(format!("/cluster1{rest}")).send().await?.status_message(401)?;
        assert_eq!(nobody.get(format!("/cluster9{rest}")).send().await?.status_message(401)?, real);
    }
    Ok(())
}

#[tokio::test]
async fn a_service_that_is_not_exposed_or_a_refused_as_is_a_403() -> Result<()> {
    let alice = &Fixture::get().await?.alice;
    assert_refused(&alice.get(format!("{SERVICES}/http:web:80/proxy-service/")).send().await?, 403, "exposed");
    assert_refused(&alice.get("/cluster1/api").header("impersonate-user", "bob").send().await?, 403, "impersonate");
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_is_not_registered_is_a_503_and_not_a_missing_object() -> Result<()> {
    assert_refused(&Fixture::get().await?.alice.get("/cluster9/api").send().await?, 503, "cluster9");
    Ok(())
}

#[tokio::test]
async fn a_request_past_a_size_limit_is_a_414_or_a_431() -> Result<()> {
    let fixture = Fixture::get().await?;
    assert_refused(&fixture.raw(format!("/cluster1/api?{}", "x".repeat(200 << 10)), "").await?, 414, "URL");
    assert_refused(&fixture.raw("/cluster1/api", format!("X-Long: {}\r\n", "x".repeat(2 << 20))).await?, 431, "header");
    assert_refused(&fixture.raw("/cluster1/api", "X-Many: x\r\n".repeat(9000)).await?, 431, "header");
    // Envoy's own limits are 60 KiB and 100 headers; the API server takes far more.
    let generous = format!("X-Long: {}\r\n{}", "x".repeat(80 << 10), "X-Many: x\r\n".repeat(600));
    fixture.raw(format!("/cluster1{ECHO}/generous"), generous).await?.ok().map(drop)
}

#[tokio::test]
async fn a_redirect_out_of_the_prefix_is_a_502() -> Result<()> {
    let fixture = Fixture::get().await?;
    fixture.recorder().respond("/apis/moved.example", |_| async {
        http::Response::builder().status(302).header("location", "https://elsewhere.invalid/").body(full("")).unwrap()
    });
    let answer = fixture.alice.get("/cluster1/apis/moved.example").send().await?;
    assert_refused(&answer, 502, "redirect");
    assert_eq!(answer.header("location"), None);
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_has_not_joined_is_suspended_or_is_offline_is_a_prompt_503() -> Result<()> {
    let Fixture { fleet, alice, cluster } = Fixture::get().await?;
    let edge = fleet.add_cluster_on("edge", &cluster.api).await?;
    fleet.join_values("edge").await?;
    until_unavailable(alice, "/edge/api", "joined").await?;

    fleet.join("edge").await?;
    let suspend =
        |suspended: bool| fleet.hub_api.patch(format!("{SPOKES}/edge"), json!({"spec": {"suspended": suspended}}));
    suspend(true).await?;
    until_unavailable(alice, "/edge/api", "suspended").await?;
    suspend(false).await?;
    fleet.wait_until_served("edge").await?;

    edge.agent.pod(0).kill();
    until_unavailable(alice, "/edge/api", "offline").await?;
    alice.get("/cluster1/api").send().await?.ok().map(drop)
}

/// On a fleet of its own, since it lowers a limit and then stops both API servers.
#[tokio::test]
async fn an_exceeded_limit_is_a_429_and_a_missing_api_server_a_prompt_503() -> Result<()> {
    let fleet = Fleet::builder().hub_values(json!({"limits": {"streamsPerCaller": 2}})).start().await?;
    let alice = fleet.client().token(fleet.alice());
    let watch = || alice.get("/cluster1/api/v1/namespaces/demo/configmaps?watch=true");
    let open = [watch().stream().await?, watch().stream().await?];
    assert!(open.iter().all(|watch| watch.status == 200));
    let refused = alice.get("/cluster1/api").send().await?;
    assert_refused(&refused, 429, "limit");
    assert!(refused.header("retry-after").is_some_and(|seconds| seconds.parse::<u32>().is_ok()));
    drop(open);
    eventually("closed watches make room", || async { alice.get("/cluster1/api").send().await?.ok() }).await?;

    fleet.cluster("cluster1").api.process.kill();
    until_unavailable(&alice, "/cluster1/api", "API server").await?;
    fleet.hub_api.process.kill();
    until_unavailable(&alice.token("not-yet-reviewed"), "/cluster1/api", "hub").await
}
