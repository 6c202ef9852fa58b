//! Access control for Services, and the identity that a Service receives.

use anyhow::{Context, Result};
use serde_json::json;
use spokegate_tests::Recorder;

use crate::{FIXTURE, url};

#[tokio::test]
async fn rbac_access_asks_the_managed_cluster_with_the_verb_of_the_method() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, url) = fixture.recorder("by-rbac", json!({})).await?;
    let api = &fixture.cluster("cluster1").api;
    let rule =
        json!({"apiGroups": [""], "resources": ["services/proxy"], "resourceNames": ["by-rbac"], "verbs": ["get"]});
    api.create(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        json!({"metadata": {"name": "by-rbac"}, "rules": [rule]}),
    )
    .await?;
    api.bind(Some("demo"), "by-rbac", "User", "cluster:hub:system:serviceaccount:default:viewer").await?;
    let viewer = fixture.client().token(fixture.hub_api.service_account_token("default", "viewer", &[]).await?);

    spokegate_tests::eventually("the viewer may get", || async { viewer.get(&url).send().await?.ok() }).await?;
    assert!(viewer.post(format!("{url}/refused")).send().await?.status_message(403)?.contains("cannot create"));
    assert!(
        fixture
            .as_user("bob")
            .get(format!("{url}/refused"))
            .send()
            .await?
            .status_message(403)?
            .contains("services/proxy")
    );
    fixture.client().get(format!("{url}/refused")).send().await?.status_message(401)?;
    assert!(!recorder.saw("/refused"));
    Ok(())
}

#[tokio::test]
async fn authenticated_access_admits_users_of_either_cluster_and_forwards_no_token() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, url) = fixture.recorder("known", json!({"access": "authenticated"})).await?;
    let local = fixture.passing_token("cluster1", "demo", "local").await?;

    fixture.as_user("bob").get(format!("{url}/bob")).send().await?.ok()?;
    fixture.client().token(&local).get(format!("{url}/local")).send().await?.ok()?;
    fixture.client().get(&url).send().await?.status_message(401)?;
    fixture.client().token(format!("{local}x")).get(&url).send().await?.status_message(401)?;
    assert_eq!(recorder.last("/bob").context("no request")?.all("x-remote-user"), ["bob"]);
    assert_eq!(
        recorder.last("/local").context("no request")?.all("x-remote-user"),
        ["system:serviceaccount:demo:local"]
    );
    assert!(recorder.requests().iter().all(|seen| seen.header("authorization").is_none()));
    Ok(())
}

#[tokio::test]
async fn open_access_leaves_authorization_to_the_service() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, url) = fixture.recorder("open", json!({"access": "open"})).await?;
    let call = fixture.client().get(format!("{url}/basic")).header("authorization", "Basic Ym9iOnB3");
    call.header("x-remote-user", "admin").send().await?.ok()?;
    let seen = recorder.last("/basic").context("no request")?;
    assert_eq!((seen.header("authorization"), seen.header("x-remote-user")), (Some("Basic Ym9iOnB3"), None));
    Ok(())
}

#[tokio::test]
async fn a_service_gets_the_callers_name_and_never_a_hub_token() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let other_audience = fixture.hub_api.service_account_token("default", "robot", &["elsewhere"]).await?;
    let local = fixture.passing_token("cluster1", "demo", "forwarded").await?;
    for (name, fields) in [
        ("to-open", json!({"access": "open"})),
        ("to-forward", json!({"access": "authenticated", "forwardToken": true})),
    ] {
        let (recorder, url) = fixture.recorder(name, fields).await?;
        let forged = fixture.as_user("alice").get(format!("{url}/forged")).header("X-Remote-Group", "admins");
        forged.header("X-Forwarded-Prefix", "/elsewhere").send().await?.ok()?;
        fixture.client().token(&other_audience).get(&url).send().await?.status_message(401)?;
        fixture.client().token(&local).get(format!("{url}/local")).send().await?.ok()?;

        let seen = recorder.last("/forged").context("no request")?;
        assert_eq!(seen.all("x-remote-user"), ["alice"]);
        assert_eq!(seen.all("x-remote-group"), ["dev", "ops", "system:authenticated"]);
        assert_eq!(seen.all("x-forwarded-prefix"), [url]);
        assert_eq!(seen.all("host"), [format!("{name}.demo.svc:{}", recorder.port())]);
        assert!(!recorder.saw(fixture.alice()) && !recorder.saw(&other_audience) && !recorder.saw("x-spokegate"));
        assert_eq!(recorder.last("/local").context("no request")?.all("authorization"), [format!("Bearer {local}")]);
    }
    Ok(())
}

#[tokio::test]
async fn an_entry_limits_methods_and_path_prefixes() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, url) =
        fixture.recorder("limited", json!({"methods": ["get"], "pathPrefixes": ["/ready", "/api/"]})).await?;
    let alice = fixture.as_user("alice");
    alice.get(format!("{url}/api/v1?next=/../admin")).send().await?.ok()?;
    let before = recorder.requests().len();
    alice.post(format!("{url}/api/v1")).send().await?.status_message(403)?;
    for path in [
        "",
        "/admin",
        "/apis",
        "/API",
        "//api",
        "/api/../admin",
        "/api/%2e%2e/admin",
        "/api/..%2fadmin",
        "/api/..;/admin",
    ] {
        alice.get(format!("{url}{path}")).send().await?.status_message(403).context(path)?;
    }
    assert_eq!(recorder.requests().len(), before);
    Ok(())
}

#[tokio::test]
async fn no_spelling_of_a_url_reaches_another_service() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (_public, public) = fixture.recorder("public", json!({"access": "open"})).await?;
    let (private, _) = fixture.recorder("private", json!({})).await?;
    let (port, before) = (private.port(), private.requests().len());
    let services = "/cluster1/api/v1/namespaces/demo/services";
    let urls = [
        format!("{public}/../../http:private/proxy-service/"),
        format!("{public}/%2e%2e/%2E%2E/http:private/proxy-service/"),
        format!("{public}/..%2f..%2fhttp:private%2fproxy-service/"),
        format!("{public}/api/v1/namespaces/demo/services/http:private/proxy-service/"),
        format!("{public}?/../../http:private/proxy-service/"),
        format!("{services}/http:public/../http:private/proxy-service/"),
        format!("{services}/http:public%2f..%2fhttp:private/proxy-service/"),
        format!("{services}/http:public@private/proxy-service/"),
        format!("{services}/http:public:{port}/proxy-service/"),
        format!("{services}/http:public:1@localhost:{port}/proxy-service/"),
        format!("{services}/http:public.demo.svc@private/proxy-service/"),
        format!("{services}/http:PRIVATE/proxy-service/"),
        format!("{services}/http:%70rivate/proxy-service/"),
        format!("{services}/http:private/Proxy-Service/"),
        format!("{services}//http:private/proxy-service/"),
        "/cluster1/api/v1/namespaces/DEMO/services/http:private/proxy-service/".into(),
    ];
    for client in [fixture.as_user("bob"), fixture.as_user("bob").http2(), fixture.client()] {
        for url in &urls {
            let answer = client.get(url).send().await?;
            // Paths that stay under the public Service's prefix are left to that Service.
            assert_eq!(answer.status == 200, url.starts_with(&public), "{url}: {answer:?}");
        }
        let steered = client.get(&public).header("x-spokegate-upstream", format!("service/demo/private/{port}/http"));
        steered
            .header("cluster-proxy-service", "private")
            .header("x-forwarded-host", "private.demo.svc")
            .send()
            .await?
            .ok()?;
    }
    assert_eq!(private.requests().len(), before);
    Ok(())
}

#[tokio::test]
async fn the_agent_attaches_a_token_only_where_its_values_say_and_after_authorising() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let entry = json!({"protocol": "http", "serviceAccount": "reader"});
    let (recorder, served) = fixture.recorder("wants-token", entry.clone()).await?;
    let seen = recorder.last("/ready").context("no request")?;
    let token = seen.header("authorization").and_then(|value| value.strip_prefix("Bearer ")).context("no token")?;
    let review = json!({"spec": {"token": token, "audiences": ["metrics"]}});
    let review = fixture.cluster("cluster1").api.create("/apis/authentication.k8s.io/v1/tokenreviews", review).await?;
    assert_eq!(review["status"]["user"]["username"], "system:serviceaccount:spokegate-agent:reader");
    fixture.as_user("bob").get(format!("{served}/bob")).send().await?.status_message(403)?;
    assert!(!recorder.saw("/bob"));

    let other = Recorder::http()?;
    fixture.create_service("covets-token", other.port()).await?;
    fixture.list_service("covets-token", entry).await?;
    fixture.until_refused(&url("cluster1", "http:covets-token"), 403, "services.tokens").await?;
    assert!(other.requests().is_empty());
    Ok(())
}
