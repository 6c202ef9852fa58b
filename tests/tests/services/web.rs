//! Web applications under their prefix, a real Prometheus among them.

use anyhow::{Context, Result, bail};
use http::{Response, Uri};
use serde_json::{Value, json};
use spokegate_tests::{Process, eventually, full, tools};

use crate::{FIXTURE, Fixture, url};

fn start_prometheus(fixture: &Fixture, name: &str) -> Result<(Process, u16)> {
    let address = fixture.free_address()?;
    let args = [
        format!("--config.file={}", fixture.file(&format!("{name}.yaml"), "")?.display()),
        format!("--storage.tsdb.path={}", fixture.path(name).display()),
        format!("--web.listen-address={address}"),
    ];
    Ok((fixture.spawn(name, &tools::pinned("prometheus")?, args)?, address.port()))
}

#[tokio::test]
async fn the_manuals_grafana_data_source_can_query_and_do_no_more() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let manual = std::fs::read_to_string(tools::root().join("docs/guides/dashboard.md"))?;
    let section = manual.split("## A Grafana data source").nth(1).context("no such section")?;
    let blocks: Vec<_> = section.split("```").skip(1).step_by(2).flat_map(|block| block.split_once('\n')).collect();
    let [(_, values), (_, commands), (_, provisioning), ..] = blocks[..] else { bail!("{blocks:?}") };

    let (_prometheus, port) = start_prometheus(fixture, "for-grafana")?;
    let api = &fixture.cluster("cluster1").api;
    api.create_namespace("monitoring").await?;
    api.external_service("monitoring", "prometheus", port).await?;
    fixture.list("grafana", serde_saphyr::from_str::<Value>(values)?["exposedServices"].to_string()).await?;
    for command in commands.lines() {
        api.kubectl().run(command.split_whitespace().skip(1)).await?;
    }
    fixture.hub_api.create_namespace("grafana").await?;
    let grafana = fixture.client().token(fixture.hub_api.service_account_token("grafana", "grafana", &[]).await?);
    let source = serde_saphyr::from_str::<Value>(provisioning)?["datasources"][0].take();
    let url: Uri = source["url"].as_str().context("no URL")?.replace(":9090", &format!(":{port}")).parse()?;
    let grafana = grafana.server_name(url.host().context("no host")?);

    let post = |path: &str| {
        let call = grafana.post(format!("{}{path}", url.path()));
        call.header("content-type", "application/x-www-form-urlencoded").body("query=1%2B1&start=0&end=0&step=1").send()
    };
    let answer = eventually("a query is answered", || async { post("/api/v1/query").await?.ok() }).await?;
    assert_eq!(answer["data"]["result"][1], "2");
    assert_eq!(post("/api/v1/query_range").await?.ok()?["data"]["result"][0]["values"][0][1], "2");
    grafana.get(format!("{}/api/v1/label/job/values", url.path())).send().await?.ok()?;
    post("/api/v1/admin/tsdb/snapshot").await?.status_message(403).map(drop)
}

#[tokio::test]
async fn prometheus_answers_queries_and_redirects_under_its_prefix() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (_prometheus, port) = start_prometheus(fixture, "prometheus")?;
    fixture.create_service("prometheus", port).await?;
    fixture.list_service("prometheus", json!({"trustedUI": true})).await?;
    let (alice, url) = (fixture.as_user("alice"), url("cluster1", "http:prometheus:web"));

    let answer = fixture.until_served(&format!("{url}/api/v1/query?query=6*7")).await?.json()?;
    assert_eq!(answer["data"]["result"][1], "42");

    let redirect = alice.get(format!("{url}/")).send().await?;
    assert_eq!((redirect.status, redirect.header("location")), (302, Some(&*format!("{url}/graph"))));
    assert_eq!(redirect.header("content-security-policy"), None);
    Ok(())
}

#[tokio::test]
async fn redirects_and_cookies_stay_under_the_prefix() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, url) = fixture.recorder("ui", json!({})).await?;
    recorder.respond("/app/", |request| async move {
        let response = Response::builder().status(302).header("location", &request.headers()["go-to"]);
        let response = response.header("set-cookie", "session=1; Path=/; Domain=example.com; HttpOnly");
        response
            .header("set-cookie", "theme=dark; path=/app")
            .header("service-worker-allowed", "/")
            .body(full(""))
            .unwrap()
    });
    let alice = fixture.as_user("alice");
    let go_to = async |location: &str| alice.get(format!("{url}/app/start")).header("go-to", location).send().await;

    let own_host = format!("http://ui.demo.svc.cluster.local:{}/login", recorder.port());
    for (location, path) in
        [("/login?next=/", "/login?next=/"), ("next", "/app/next"), (&own_host, "/login"), (&format!("{url}/a"), "/a")]
    {
        assert_eq!(go_to(location).await?.header("location"), Some(&*format!("{url}{path}")), "{location}");
    }
    for location in ["https://elsewhere.invalid/", "//elsewhere.invalid/", "../../../../secrets"] {
        go_to(location).await?.status_message(502).context(location)?;
    }

    let answer = go_to("/").await?;
    let cookies: Vec<_> = answer.headers.get_all("set-cookie").iter().flat_map(|cookie| cookie.to_str()).collect();
    assert_eq!(cookies, [format!("session=1; HttpOnly; Path={url}"), format!("theme=dark; Path={url}/app")]);
    assert_eq!(
        (answer.header("content-security-policy"), answer.header("service-worker-allowed")),
        (Some("sandbox"), None)
    );
    Ok(())
}

#[tokio::test]
async fn a_browser_opens_the_bare_url_signs_in_and_posts() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, url) = fixture.recorder("app", json!({"trustedUI": true})).await?;
    recorder.respond("/?", |_| async {
        let response = Response::builder().status(302).header("location", "login");
        response.header("set-cookie", "__Host-session=1; Secure; Path=/").body(full("")).unwrap()
    });
    let browser = fixture.as_user("alice").http2();
    let slash = browser.get(format!("{url}?a=b")).header("accept", "text/html").send().await?;
    assert_eq!((slash.status, slash.header("location")), (301, Some(&*format!("{url}/?a=b"))));
    let login = browser.get(format!("{url}?a=b")).send().await?;
    assert_eq!(login.header("location"), Some(&*format!("{url}/login")));
    let cookie = login.header("set-cookie").and_then(|cookie| cookie.strip_suffix(&format!("; Secure; Path={url}")));
    let cookie = cookie.filter(|cookie| cookie.starts_with("__Secure-")).context("a browser would drop the cookie")?;

    for (origin, arrives) in [(fixture.url().as_str(), None), ("https://other.test", Some("https://other.test"))] {
        let post = browser.post(format!("{url}/save")).header("origin", origin);
        post.header("cookie", "theme=dark").header("cookie", cookie).send().await?.ok()?;
        let seen = recorder.last("/save").context("no request")?;
        assert_eq!((seen.header("origin"), seen.header("cookie")), (arrives, Some("theme=dark; __Host-session=1")));
    }
    fixture.as_user("alice").get(format!("{url}/socket")).header("origin", fixture.url()).upgrade("websocket").await?;
    let seen = recorder.last("/socket").context("no request")?;
    assert_eq!(seen.header("origin").and_then(|origin| origin.strip_prefix("http://")), seen.header("host"));
    Ok(())
}
