//! Unusual and malformed requests get a response, and never crash the filter.

use anyhow::{Context, Result};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use spokegate_tests::*;
use tokio::io::AsyncReadExt;

use crate::{ECHO, Fixture};

/// Headers that hub or agent read.
const READ_HEADERS: &[&str] = &[
    "Audit-ID",
    "Authorization",
    "Connection",
    "Content-Type",
    "Cookie",
    "Impersonate-Extra-%ff",
    "Impersonate-Group",
    "Impersonate-Uid",
    "Impersonate-User",
    "Origin",
    "Sec-WebSocket-Protocol",
    "X-Forwarded-Client-Cert",
    "X-Remote-User",
];

impl Fixture {
    /// Envoy reloads a filter that traps, so a later success alone would prove nothing.
    async fn assert_no_crash(&self) -> Result<()> {
        for pod in [self.fleet.hub.pod(0), self.cluster.agent.pod(0)] {
            let log = pod.envoy.log();
            let crash = log.lines().find(|line| line.contains("panicked") || line.contains("Uncaught RuntimeError"));
            assert_eq!(crash, None, "{}", pod.name);
            let reloads = pod.envoy_admin("/stats?filter=vm_reload").await?;
            assert!(reloads.lines().all(|line| line.ends_with(": 0")), "{}: {reloads}", pod.name);
        }
        self.alice.get("/cluster1/api").send().await?.ok().map(drop)
    }
}

/// The request was served, or refused as a client error.
fn check_served_or_refused(answer: &HttpResponse) -> Result<()> {
    if answer.status != 200 {
        anyhow::ensure!((400..500).contains(&answer.status), "{answer:?}");
        answer.status_message(answer.status)?;
    }
    Ok(())
}

#[tokio::test]
async fn hostile_cluster_names_are_a_400_and_reach_no_cluster() -> Result<()> {
    let fixture = Fixture::get().await?;
    let long = "a".repeat(64);
    let names: [&[u8]; 17] = [
        b"",
        b".",
        b"..",
        b"%2e%2e",
        b"CLUSTER1",
        b"cluster1.",
        b"-cluster1",
        b"cluster%31",
        b"cluster1%2f",
        b"cluster1%00",
        b"cluster1%0d%0aX-Forged:%201",
        b"cluster1;x",
        b"me@cluster1",
        b"cluster1\\",
        b"\"},\"code\":200,\"x\":{\"",
        b"cluster\xff\xfe",
        long.as_bytes(),
    ];
    for name in names {
        let answer = fixture.raw([b"/", name, ECHO.as_bytes(), b"/hostile-name"].concat(), "").await?;
        answer.status_message(400).with_context(|| name.escape_ascii().to_string())?;
    }
    assert!(!fixture.recorder().saw("hostile-name"));
    fixture.assert_no_crash().await
}

#[tokio::test]
async fn dot_segments_never_lead_to_another_cluster() -> Result<()> {
    let fixture = Fixture::get().await?;
    for dots in ["..", "%2e%2e", ".%2E", "x/../..", "..%2f.."] {
        let answer = fixture.raw(format!("/cluster9/{dots}/cluster1{ECHO}/climbed"), "").await?;
        assert!(matches!(answer.status, 400 | 503), "{dots}: {answer:?}");
    }
    assert!(!fixture.recorder().saw("climbed"));
    Ok(())
}

#[tokio::test]
async fn header_bytes_that_are_not_utf8_pass_unchanged() -> Result<()> {
    let fixture = Fixture::get().await?;
    let odd = b"caf\xe9 \xff\xfe\x80";
    fixture.recorder().respond("/apis/latin1.example", |_| async {
        let head = http::Response::builder().header("x-odd", &odd[..]).header("set-cookie", &b"a=\xff; Path=/\xfe"[..]);
        head.body(full("")).unwrap()
    });
    for alice in fixture.both_versions() {
        let answer = alice.get("/cluster1/apis/latin1.example").header("x-odd", odd).send().await?;
        assert_eq!(answer.success()?.headers["x-odd"].as_bytes(), odd);
        assert_eq!(fixture.recorder().last("latin1").context("not seen")?.headers["x-odd"].as_bytes(), odd);
    }
    fixture.assert_no_crash().await
}

#[tokio::test]
async fn bad_bytes_and_duplicates_in_the_headers_that_we_read_crash_nothing() -> Result<()> {
    let fixture = Fixture::get().await?;
    let values: [&[u8]; 7] = [
        b"",
        b"\xff\xfe",
        b"Bearer \xc3\x28",
        b"Bearer",
        b",,%",
        b"base64url.bearer.authorization.k8s.io.\xff",
        b"alice",
    ];
    let mut random = StdRng::seed_from_u64(2);
    let each_alone = READ_HEADERS.iter().flat_map(|name| values.map(|value| vec![(*name, value)]));
    let mixed = (0..100).map(|_| {
        let count = random.random_range(2..8);
        (0..count).map(|_| (*READ_HEADERS.choose(&mut random).unwrap(), *values.choose(&mut random).unwrap())).collect()
    });
    let in_bulk = READ_HEADERS.iter().map(|name| vec![(*name, b"x".as_slice()); 1000]);

    for headers in each_alone.chain(mixed).chain(in_bulk) {
        let lines = headers.iter().map(|(name, value)| [name.as_bytes(), b": ", value, b"\r\n"].concat());
        let lines = lines.collect::<Vec<_>>().concat();
        let answer = fixture.raw(format!("/cluster1{ECHO}/odd-headers"), &lines).await?;
        check_served_or_refused(&answer).with_context(|| format!("{:.300}", lines.escape_ascii().to_string()))?;
    }
    for seen in fixture.recorder().requests().iter().filter(|seen| seen.contains("/odd-headers")) {
        assert_eq!(seen.all("impersonate-user"), ["alice"]);
    }
    fixture.assert_no_crash().await
}

#[tokio::test]
async fn an_invalid_request_gets_a_status_too() -> Result<()> {
    let fixture = Fixture::get().await?;
    for request in [
        "nonsense\r\n\r\n",
        "GET /cluster1/api HTTP/1.1\r\n\r\n",
        "POST /cluster1/api HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
        "OPTIONS * HTTP/1.1\r\nHost: gateway\r\n\r\n",
        "GET /cluster1/api HTTP/1.1\r\nHost: gateway\r\nBad Name: x\r\n\r\n",
        "POST /cluster1/api HTTP/1.1\r\nHost: gateway\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        "GET /cluster1/api HTTP/1.1\r\nHost: gateway\r\nConnection: Upgrade\r\nUpgrade: gopher\r\n\r\n",
    ] {
        let answer = fixture.alice.raw(request).await.context(request)?;
        assert_ne!(answer.status, 200, "{request}");
        check_served_or_refused(&answer).context(request)?;
    }
    fixture.assert_no_crash().await
}

#[tokio::test]
async fn an_unauthenticated_client_that_never_finishes_a_handshake_or_its_headers_is_disconnected() -> Result<()> {
    let fleet = &Fixture::get().await?.fleet;
    let (mut mute, anonymous) = (Client::plain(fleet.users_address).dial().await?, fleet.client());
    let hung_up = async { with_timeout("the hub hangs up", mute.read_u8()).await };
    let (hung_up, answer) = tokio::join!(hung_up, anonymous.raw("GET /cluster1/api HTTP/1.1\r\nHost: hub\r\n"));
    assert!(hung_up?.is_err());
    answer?.status_message(408).map(drop)
}
