//! Services that use the corners of HTTP/1.1: idle connections, trailers, 1xx and early responses.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde_json::json;
use spokegate_tests::{Task, with_timeout};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{FIXTURE, Fixture, url};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const CLOSING_OK: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok";

/// Reads a request's head, and returns its path.
async fn next_path(stream: &mut BufReader<TcpStream>) -> Result<String> {
    let mut head = String::new();
    while stream.read_line(&mut head).await? > 2 {}
    Ok(head.split(' ').nth(1).unwrap_or_default().into())
}

impl Fixture {
    /// Exposes a server that handles each connection with `serve`. It must answer `/ready`.
    async fn raw_service<F>(&self, name: &str, serve: fn(BufReader<TcpStream>) -> F) -> Result<(Task, String)>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (server, address) = Task::listen((Ipv4Addr::LOCALHOST, 0).into(), move |tcp| serve(BufReader::new(tcp)))?;
        self.create_service(name, address.port()).await?;
        self.list_service(name, json!({})).await?;
        let url = url("cluster1", &format!("http:{name}"));
        self.until_served(&format!("{url}/ready")).await?;
        Ok((server, url))
    }

    fn head(&self, request_line: &str, lines: &str) -> String {
        format!("{request_line} HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {}\r\n{lines}\r\n", self.alice())
    }
}

#[tokio::test]
async fn a_get_but_no_write_is_repeated_if_an_idle_connection_closes_as_it_arrives() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (_server, url) = fixture
        .raw_service("idle", |mut stream| async move {
            next_path(&mut stream).await?;
            stream.write_all(OK.as_bytes()).await?;
            next_path(&mut stream).await.map(drop)
        })
        .await?;
    // On one connection, so that one worker and its pool serve them all.
    let alice = fixture.as_user("alice");
    let mut connection = alice.connect().await?;
    for _ in 0..4 {
        alice.get(&url).send_on(&mut connection).await?.success()?;
    }
    alice.post(&url).send_on(&mut connection).await?.status_message(503).map(drop)
}

#[tokio::test]
async fn rule_11_a_service_s_trailers_arrive_but_no_cookie_in_them_or_in_a_1xx() -> Result<()> {
    const RESPONSE: &str = "HTTP/1.1 103 Early Hints\r\nLink: </other>; rel=preload\r\nSet-Cookie: early=1\r\n\r\n\
        HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\nTrailer: X-Rows\r\n\r\n\
        2\r\nok\r\n0\r\nX-Rows: 41\r\nSet-Cookie: late=1\r\n\r\n";
    let fixture = FIXTURE.get().await?;
    let (_server, url) = fixture
        .raw_service("hints", |mut stream| async move {
            next_path(&mut stream).await?;
            Ok(stream.write_all(RESPONSE.as_bytes()).await?)
        })
        .await?;
    let (mut stream, mut seen) = (fixture.client().dial().await?, Vec::new());
    stream.write_all(fixture.head(&format!("GET {url}"), "Connection: close\r\n").as_bytes()).await?;
    let _ = with_timeout("the response", stream.read_to_end(&mut seen)).await?;
    let seen = String::from_utf8(seen)?;
    assert!(
        seen.ends_with("0\r\nx-rows: 41\r\n\r\n") && !seen.contains("cookie") && !seen.contains("preload"),
        "{seen}"
    );

    let http2 = fixture.as_user("alice").http2();
    let (mut sender, connection) = h2::client::handshake(http2.dial().await?).await?;
    let _connection = Task::spawn(async { _ = connection.await });
    let request = http::Request::get(format!("https://gateway{url}"));
    let request = request.header("authorization", format!("Bearer {}", fixture.alice())).body(())?;
    let (mut response, _) = sender.send_request(request, true)?;
    let early =
        with_timeout("a response", std::future::poll_fn(|context| response.poll_informational(context))).await?;
    assert!(early.is_none(), "{early:?}");
    assert_eq!(http2.get(&url).send().await?.trailers.keys().collect::<Vec<_>>(), ["x-rows"]);
    Ok(())
}

#[tokio::test]
async fn a_refused_upload_gets_the_service_s_answer_or_the_way_to_get_it() -> Result<()> {
    const TOO_LARGE: &str = "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
    let fixture = FIXTURE.get().await?;
    let (_server, url) = fixture
        .raw_service("refuses", |mut stream| async move {
            match next_path(&mut stream).await?.as_str() {
                "/ready" => stream.write_all(CLOSING_OK.as_bytes()).await?,
                // As if its reset had overtaken its response.
                "/resets" => {}
                _ => {
                    stream.write_all(TOO_LARGE.as_bytes()).await?;
                    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
                }
            }
            Ok(())
        })
        .await?;
    let head = |path, more| fixture.head(&format!("POST {url}{path}"), &format!("Content-Length: 8000000\r\n{more}"));
    let client = fixture.client();
    assert_eq!(client.first_status(head("/", "Expect: 100-continue\r\n")).await?, 413);
    assert_eq!(client.raw(head("/", "") + &"x".repeat(8_000_000)).await?.status, 413);
    let message = client.raw(head("/resets", "")).await?.status_message(503)?;
    assert!(message.contains("Expect: 100-continue"), "{message}");
    Ok(())
}
