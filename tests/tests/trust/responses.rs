//! Limits on what a managed cluster's responses can do.

use http::Response;

use super::*;

fn stub_response(fixture: &Fixture, path: &str, status: u16, headers: Vec<(&'static str, String)>) {
    fixture.recorder(0).respond(path, move |_| {
        let head =
            headers.iter().fold(Response::builder().status(status), |head, (name, value)| head.header(*name, value));
        async { head.body(full("")).expect("the headers are valid") }
    });
}

#[tokio::test]
async fn rule_11_no_redirect_sends_kubectls_token_elsewhere() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let elsewhere = Recorder::http()?;
    let kubectl = fixture.fleet.kubectl("cluster1", fixture.fleet.alice());
    let away = [format!("http://{}/", elsewhere.address), "/cluster2/lured".into(), "../cluster2/lured".into()];
    for (n, location) in away.into_iter().enumerate() {
        stub_response(fixture, &format!("/away-{n}"), 307, vec![("location", location)]);
        let path = format!("/cluster1/away-{n}");
        assert!(fixture.alice.get(&path).send().await?.status_message(502)?.contains("redirect"));
        kubectl.fails(["get", "--raw", &format!("{}{path}", fixture.fleet.url())]).await?;
    }
    assert!(elsewhere.requests().is_empty() && fixture.never_forwarded("lured"));

    stub_response(fixture, "/within", 302, vec![("location", format!("{ECHO}/followed"))]);
    assert_eq!(fixture.alice.get("/cluster1/within").send().await?.header("location"), Some(echo("followed").as_str()));
    Ok(())
}

#[tokio::test]
async fn rule_11_a_response_is_sandboxed_and_its_cookies_stay_with_its_cluster() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let headers = [("set-cookie", "a=b; Path=/; Domain=example"), ("service-worker-allowed", "/")];
    stub_response(fixture, "/page", 200, headers.map(|(name, value)| (name, value.into())).into());
    let answer = fixture.alice.get("/cluster1/page").send().await?;
    assert_eq!(answer.header("set-cookie"), Some("a=b; Path=/cluster1"));
    assert_eq!(answer.header("content-security-policy"), Some("sandbox"));
    assert_eq!(answer.header("service-worker-allowed"), None);
    Ok(())
}

#[tokio::test]
async fn no_oversized_header_of_one_caller_or_pod_ends_anothers_watch() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let maps = "/cluster1/api/v1/namespaces/demo/configmaps";
    let mut watch =
        fixture.alice.get(format!("{maps}?watch=true&fieldSelector=metadata.name=survivor")).stream().await?;
    // A tilde is too long in HPACK's code to be compressed.
    for (kib, status) in [(120, 200), (300, 503)] {
        let path = format!("/api/v1/namespaces/demo/pods/large-{kib}/proxy/");
        stub_response(fixture, &path, 200, vec![("x-large", "~".repeat(kib << 10))]);
        assert_eq!(fixture.alice.get(format!("/cluster1{path}")).send().await?.status, status);
    }
    let offered = format!("base64url.bearer.authorization.k8s.io.eA,{}", "~,".repeat(120_000));
    fixture.alice.get(echo("commas")).header("sec-websocket-protocol", offered).send().await?.ok()?;

    fixture.alice.post(maps).json(&serde_json::json!({"metadata": {"name": "survivor"}})).send().await?.ok()?;
    assert_eq!(watch.next_json().await?["type"], "ADDED");
    Ok(())
}
