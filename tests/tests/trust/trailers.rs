//! The rules for headers hold for trailers too.

use http::Response;
use http_body_util::BodyExt;

use super::*;

#[tokio::test]
async fn rule_1_and_3_no_trailer_carries_a_token_or_an_identity() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let bearer = format!("Bearer {}", fixture.fleet.alice());
    let names = [
        "authorization",
        "sec-websocket-protocol",
        "impersonate-user",
        "x-spokegate-identity",
        "x_remote_user",
        "x-sum",
    ];
    let trailers = names.map(|name| (name, bearer.as_str()));
    // The agent sends the first over HTTP/2, and the second over HTTP/1.1.
    for path in ["/trailers", "/api/v1/namespaces/demo/pods/trailers/proxy/"] {
        fixture.recorder(0).respond(path, |request| async {
            let body = request.into_body().collect().await.expect("the body arrives");
            let names = body.trailers().into_iter().flat_map(|all| all.keys().map(|name| name.as_str()));
            Response::new(full(names.collect::<Vec<_>>().join(",")))
        });
        let lines = trailers.map(|(name, value)| format!("{name}: {value}\r\n")).concat();
        let head = format!("Host: gateway\r\nAuthorization: {bearer}\r\nTransfer-Encoding: chunked\r\n");
        let http1 = format!("POST /cluster1{path} HTTP/1.1\r\n{head}\r\n1\r\na\r\n0\r\n{lines}\r\n");
        assert_eq!(fixture.alice.raw(http1).await?.text(), "x-sum", "{path}");
        let http2 = fixture.alice.http2().post(format!("/cluster1{path}")).header("trailer", "x-sum");
        assert_eq!(http2.any_body(with_trailers("a", &trailers)).send().await?.text(), "x-sum", "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn rule_11_no_trailer_sets_a_cookie_or_redirects() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    fixture.recorder(0).respond("/late", |_| async {
        let trailers = ["set-cookie", "location", "refresh", "alt-svc", "x-rows"].map(|name| (name, "a=b"));
        Response::builder().header("trailer", "x-rows").body(with_trailers("a", &trailers)).unwrap()
    });
    for alice in [fixture.alice.clone(), fixture.alice.http2()] {
        let answer = alice.get("/cluster1/late").send().await?;
        assert_eq!(answer.trailers.keys().collect::<Vec<_>>(), ["x-rows"]);
    }
    Ok(())
}
