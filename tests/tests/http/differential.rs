//! The same bytes go to kube-apiserver and through the gateway. Both give the same status, but for the exceptions here,
//! which `docs/reference/http.md` lists.

use anyhow::{Context, Result};

use crate::Fixture;

/// `~` is the cluster's prefix, `|` ends a line, and `@` is the `Host` and `Authorization` lines. `REVIEW` is a path and
/// `OBJECT` a body of 66 (0x42) bytes for it.
const SAME: &[(u16, &str)] = &[
    // Request lines
    (200, "GET ~/version HTTP/1.1|@|"),
    (200, "GET ~/version HTTP/1.0|@|"),
    (200, "GET ~/version HTTP/1.0|TOKEN||"),
    (200, "GET ~/version HTTP/1.0|@Connection: keep-alive||"),
    (200, "GET ~/version HTTP/1.2|@|"),
    (200, "GET https://gateway~/version HTTP/1.1|@|"),
    (200, "GET ~/version?a={\"b\"}^<[]>%zz HTTP/1.1|@|"),
    (200, "GET ~/version HTTP/1.1\nHost: gateway\nTOKEN\n\n"),
    (400, "GET ~/ver sion HTTP/1.1|@|"),
    (400, "GET ~/version HTTP/one|@|"),
    (400, "GET version HTTP/1.1|@|"),
    (400, "GET ~/%zz HTTP/1.1|@|"),
    // Methods. The API server's RBAC refuses the first two.
    (403, "LIST ~/version HTTP/1.1|@|"),
    (403, "M-SEARCH ~/version HTTP/1.1|@|"),
    (400, "G(T ~/version HTTP/1.1|@|"),
    // Headers
    (200, "GET ~/version HTTP/1.1|Host:|TOKEN||"),
    (200, "GET ~/version HTTP/1.1|@X-Folded: a| b||"),
    (200, "GET ~/version HTTP/1.1|@X_Under: é|X-Empty:||"),
    (200, "GET ~/version HTTP/1.1|@Connection: Upgrade|Upgrade: TLS/1.2||"),
    (200, "GET ~/version HTTP/1.1|@Connection: Upgrade, HTTP2-Settings|Upgrade: h2c|HTTP2-Settings:||"),
    (200, "GET ~/version HTTP/1.1|@Impersonate-User:||"),
    (200, "GET ~/version HTTP/1.1|@Impersonate-User:|Impersonate-Uid:||"),
    (403, "GET ~/version HTTP/1.1|@Impersonate-User: bob|Impersonate-Uid:||"),
    (400, "GET ~/version HTTP/1.1|TOKEN||"),
    (400, "GET ~/version HTTP/1.1|@Host: second||"),
    (400, "GET ~/version HTTP/1.1|Host: a b|TOKEN||"),
    (400, "GET ~/version HTTP/1.1|@X-Space : a||"),
    (400, "GET ~/version HTTP/1.1|@X-Control: \x01||"),
    // Bodies
    (201, "POST ~REVIEW HTTP/1.0|@Content-Length: 66||OBJECT"),
    (201, "POST ~REVIEW HTTP/1.1|@Transfer-Encoding: Chunked||42;a=b|OBJECT|0||"),
    (201, "POST ~REVIEW HTTP/1.1|@Transfer-Encoding: chunked|Trailer: X-Sum||42|OBJECT|0|X-Sum: 1||"),
    (201, "POST ~REVIEW HTTP/1.1|@Transfer-Encoding: chunked||42|OBJECT|0|Impersonate-User: bob|Range: a|TE: a||"),
    (400, "POST ~REVIEW HTTP/1.0|@Transfer-Encoding: chunked||42|OBJECT|0||"),
    (400, "POST ~REVIEW HTTP/1.1|@Content-Length: 66|Content-Length: 1||OBJECT"),
    (400, "POST ~REVIEW HTTP/1.1|@Content-Length: +66||OBJECT"),
    (501, "POST ~REVIEW HTTP/1.1|@Transfer-Encoding: gzip||"),
    // The first response to a client that waits before it sends its body.
    (100, "POST ~REVIEW HTTP/1.1|@Expect: 100-continue|Content-Length: 66||"),
    (403, "POST ~/api/v1/namespaces/kube-system/secrets HTTP/1.1|@Expect: 100-continue|Content-Length: 8000000||"),
    (417, "POST ~REVIEW HTTP/1.1|@Expect: other|Content-Length: 66||OBJECT"),
];

/// The API server's status, and the gateway's with a part of its message.
const REFUSED_BY_THE_GATEWAY: &[(u16, u16, &str, &str)] = &[
    // Envoy's codec has no setting for these.
    (200, 400, "ASCII", "GET ~/version?é HTTP/1.1|@|"),
    (200, 400, "no #", "GET ~/version?a#b HTTP/1.1|@|"),
    // Guards against request smuggling
    (201, 400, "at most one", "POST ~REVIEW HTTP/1.1|@Content-Length: 66|Content-Length: 66||OBJECT"),
    (201, 400, "at most one", "POST ~REVIEW HTTP/1.1|@Content-Length: 1|Transfer-Encoding: chunked||42|OBJECT|0||"),
    (200, 400, "HTTP/1.0 has no Transfer-Encoding", "GET ~/version HTTP/1.0|@Transfer-Encoding: chunked||"),
    (200, 403, "only WebSocket and SPDY", "GET ~/version HTTP/1.1|@Connection: Upgrade|Upgrade: gopher||"),
    (200, 403, "only WebSocket and SPDY", "GET ~/version HTTP/1.1|@Connection: Upgrade|Upgrade: websocket, h2c||"),
    // It names no cluster.
    (200, 400, "Send a path", "OPTIONS * HTTP/1.1|@|"),
    // Two servers could read these as different identities.
    (200, 400, "more than one Authorization", "GET ~/version HTTP/1.1|@TOKEN||"),
    (200, 400, "more than one Impersonate-User", "GET ~/version HTTP/1.1|@Impersonate-User:|Impersonate-User: bob||"),
    (200, 400, "is unknown", "GET ~/version HTTP/1.1|@Impersonate-Other: a||"),
    // A stated limit
    (200, 414, "the URL is longer", "GET ~/version?LONG HTTP/1.1|@|"),
    (200, 431, "256 KiB", "GET ~/version HTTP/1.1|@X-Long: LONGLONG||"),
];

/// The API server's status and the gateway's. Envoy's codec takes these request lines, and forwards a well-formed one.
const TAKEN_BY_THE_GATEWAY: &[(u16, u16, &str)] = &[
    (400, 200, "GET  ~/version  HTTP/1.1|@|"),
    (400, 200, "|GET ~/version HTTP/1.1|@|"),
    (505, 200, "GET ~/version HTTP/2.0|@|"),
    // HTTP/0.9 has no headers, and so no token.
    (400, 401, "GET ~/version|@|"),
];

fn render(template: &str, prefix: &str, token: &str) -> String {
    let expansions = [
        ("@", "Host: gateway|TOKEN|"),
        ("|", "\r\n"),
        ("~", prefix),
        ("REVIEW", "/apis/authentication.k8s.io/v1/selfsubjectreviews"),
        ("OBJECT", r#"{"apiVersion":"authentication.k8s.io/v1", "metadata":{"name":"a"}}"#),
        ("LONG", &"x".repeat(200 << 10)),
        ("TOKEN", &format!("Authorization: Bearer {token}")),
    ];
    expansions.iter().fold(template.into(), |text: String, (from, to)| text.replace(from, to))
}

#[tokio::test]
async fn the_gateway_takes_and_refuses_what_the_api_server_does() -> Result<()> {
    let Fixture { fleet, cluster, alice } = Fixture::get().await?;
    // With no recorder in between.
    fleet.add_cluster_on("direct", &cluster.api).await?;
    fleet.join("direct").await?;
    let token = cluster.api.service_account_token("default", "judge", &[]).await?;

    let same = SAME.iter().map(|&(code, template)| (code, code, template));
    let refused = REFUSED_BY_THE_GATEWAY.iter().map(|&(api, gateway, _, template)| (api, gateway, template));
    let mut wrong = Vec::new();
    for (api, gateway, template) in same.chain(refused).chain(TAKEN_BY_THE_GATEWAY.iter().copied()) {
        let seen = (
            cluster.api.client().first_status(render(template, "", &token)).await.context(template)?,
            alice.first_status(render(template, "/direct", fleet.alice())).await.context(template)?,
        );
        wrong.extend((seen != (api, gateway)).then(|| format!("{template}: {seen:?}, not {:?}", (api, gateway))));
    }
    assert!(wrong.is_empty(), "the API server and the gateway answered:\n{}", wrong.join("\n"));

    for &(_, code, cause, template) in REFUSED_BY_THE_GATEWAY {
        let message = alice.raw(render(template, "/direct", fleet.alice())).await?.status_message(code)?;
        assert!(message.contains(cause), "{template}: {message}");
    }
    Ok(())
}

/// Envoy resets an oversized HTTP/2 request with no message, so only a client that has read our SETTINGS can name the cause.
#[tokio::test]
async fn kubectl_names_the_limit_of_an_oversized_http2_request() -> Result<()> {
    let fleet = &Fixture::get().await?.fleet;
    // Encoded, it has 280 KB. With an empty cache, discovery comes first on the connection.
    let (selector, cache) = (format!("{}a", "!a,".repeat(40_000)), fleet.path("no-discovery-yet"));
    let kubectl = fleet.kubectl("cluster1", fleet.alice());
    let error = kubectl.fails(["get", "pods", "-l", &selector, "--cache-dir", &cache.to_string_lossy()]).await?;
    let end = &error[error.len().saturating_sub(300)..];
    assert!(end.contains("request header list larger than peer's advertised limit"), "{end}");
    Ok(())
}
