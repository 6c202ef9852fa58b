//! A web UI in Firefox, and another site beside it.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use spokegate_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{FLEET, Opened, firefox, open_with};

fn serve(server: &Recorder, path: &str, code: u16, headers: &'static [(&str, &str)], body: &str) {
    let body = body.to_owned();
    server.respond(path, move |_| {
        let head =
            headers.iter().fold(Response::builder().status(code), |head, (name, value)| head.header(*name, *value));
        std::future::ready(head.body(full(body.clone())).unwrap())
    });
}

/// Answers the handshake, and echoes one short text message.
async fn websocket(mut request: Request<Incoming>) -> Response<Body> {
    let key = [request.headers()["sec-websocket-key"].as_bytes(), b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"].concat();
    let upgraded = hyper::upgrade::on(&mut request);
    tokio::spawn(async {
        let (mut stream, mut head) = (TokioIo::new(upgraded.await?), [0; 6]);
        stream.read_exact(&mut head).await?;
        let mut text = vec![0; usize::from(head[1] & 0x7f)];
        stream.read_exact(&mut text).await?;
        text.iter_mut().zip(head[2..].iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        stream.write_all(&[&[head[0], head[1] & 0x7f], &text[..]].concat()).await?;
        anyhow::Ok(stream.read_u8().await?)
    });
    let head = Response::builder().status(101).header("connection", "Upgrade").header("upgrade", "websocket");
    let accept = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &key));
    head.header("sec-websocket-accept", accept).body(full("")).unwrap()
}

fn is_in_any_command_line(text: &str) -> Result<bool> {
    let command_lines = fs::read_dir("/proc")?.flatten().flat_map(|entry| fs::read(entry.path().join("cmdline")));
    Ok(command_lines.into_iter().any(|line| String::from_utf8_lossy(&line).contains(text)))
}

#[tokio::test]
async fn a_web_ui_works_in_the_browser_that_is_opened_and_for_no_other_site() -> Result<()> {
    const HTML: &[(&str, &str)] = &[("content-type", "text/html")];
    const SIGNED_IN: &[(&str, &str)] = &[
        ("location", "/home"),
        ("set-cookie", "theme=dark; Path=/"),
        ("set-cookie", "__Host-id=7; Secure; HttpOnly; Path=/"),
        ("set-cookie", "spokegate-open=overwritten; Path=/"),
    ];
    let fixture = FLEET.get().await?;
    let (fleet, app, other_site) = (&fixture.fleet, &fixture.app, Recorder::http()?);
    let page =
        format!(r#"<body data-other-site="http://{}"><script src="/static/app.js"></script>"#, other_site.address);
    serve(app, "/start", 200, HTML, &page);
    serve(app, "/static/app.js", 200, &[("content-type", "text/javascript")], include_str!("app.js"));
    serve(app, "/sign-in", 303, SIGNED_IN, "");
    app.respond("/socket", websocket);
    serve(&other_site, "/", 200, HTML, include_str!("other-site.html"));

    // The test starts Firefox with what the CLI gives this script, so that it owns the process.
    let launcher = fleet.file("launcher", "#!/bin/sh\nprintf %s \"$*\" >\"$0.new\" && mv \"$0.new\" \"$0.args\"\n")?;
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o700))?;
    let open =
        open_with(fleet, fleet.users_address, "/cluster1")?.env("BROWSER", &launcher).env("TMPDIR", fleet.path(""));
    let opened = Opened::start(&open, &["cluster1", "demo/http:app:web/start?a=1&b"]).await?;
    let argument =
        eventually("a browser starts", || async { Ok(fs::read_to_string(fleet.path("launcher.args"))?) }).await?;
    let file = Path::new(argument.strip_prefix("file://").context("no file")?);
    assert_eq!(file.metadata()?.permissions().mode() & 0o777, 0o600);
    let firefox = firefox::start(fleet, &argument)?;

    let request = firefox.wait_for("reports", || async { app.last("/report").context("it has not") }).await?;
    let expected = json!({
        "landedAt": "/home",
        "upload": 3_000_000,
        "echo": "ping",
        "storage": "stored",
        "cookies": "theme=dark",
        "origin": format!("http://{}", opened.host),
        "page": "/start?a=1&b",
    });
    assert_eq!(request.header("x-report").context("no report")?.parse::<Value>()?, expected);
    assert_eq!(
        (request.header("cookie"), request.header("x-remote-user")),
        (Some("theme=dark; __Host-id=7"), Some("alice"))
    );
    assert!(!app.saw("spokegate-open") && !app.saw(fleet.alice()));

    let secret = opened.entry.split_once('?').context("no secret")?.1;
    assert!(is_in_any_command_line(&argument)? && !is_in_any_command_line(secret)?);
    assert!(!is_in_any_command_line(&opened.host)? && !app.saw(secret) && !file.exists());
    assert_eq!(opened.get(&opened.entry).send().await?.status, 403);

    firefox
        .wait_for("has tried from another site", || async { other_site.last("/done").context("it has not") })
        .await?;
    assert!(!app.saw("/from-other-site") && !other_site.saw(&opened.host));
    Ok(())
}
