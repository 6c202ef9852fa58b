//! Other local users, other hosts, and paths that lead elsewhere.

use anyhow::{Context, Result};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use spokegate_tests::*;

use crate::{FLEET, Opened, open_with, prefix};

async fn open(fleet: &Fleet, service: &str) -> Result<Opened> {
    let open = open_with(fleet, fleet.users_address, "/_fleet/all")?;
    Opened::start(&open, &["cluster1", &format!("demo/http:{service}:web"), "--no-browser"]).await
}

#[tokio::test]
async fn only_the_holder_of_the_cookie_gets_in_and_only_as_the_user() -> Result<()> {
    let fixture = FLEET.get().await?;
    let (fleet, echo, opened) = (&fixture.fleet, &fixture.echo, open(&fixture.fleet, "echo").await?);
    assert_eq!(opened.client.get(&opened.entry).send().await?.status, 403);
    let cookie = opened.enter().await?;
    let with_cookie = |target: &str| opened.get(target).header("cookie", &cookie);
    for call in [
        opened.get(&opened.entry),
        opened.get("/refused"),
        opened.get("/refused").header("cookie", "spokegate-open=guess"),
        opened.client.get("/refused").header("cookie", &cookie),
        opened.client.get("/refused").header("cookie", &cookie).header("host", "rebound.example"),
        with_cookie("/refused").header("origin", "http://other.localhost"),
        with_cookie("/refused").header("sec-fetch-site", "same-site"),
        with_cookie(&format!("http://{}/refused", opened.host)),
    ] {
        let response = call.send().await?;
        assert!(response.status == 403 && !response.text().contains(&opened.host), "{response:?}");
    }
    assert!(!echo.saw("/refused"));

    let call = with_cookie("/admitted").header("impersonate-user", "admin").header("authorization", "Bearer other");
    let response = call.header("origin", format!("http://{}", opened.host)).send().await?;
    assert!(response.status == 200 && !format!("{:?}", response.headers).contains(fleet.alice()));
    assert_eq!(response.header("content-security-policy"), None);
    let seen = echo.last("/admitted").context("no request")?;
    assert_eq!(
        ["x-remote-user", "cookie", "origin", "authorization"].map(|name| seen.header(name)),
        [Some("alice"), None, None, None]
    );

    // Where this machine has IPv6, no other user can take the address that a browser tries first.
    let port: u16 = opened.host.rsplit(':').next().context("no port")?.parse()?;
    assert!(std::net::TcpListener::bind(("::1", port)).is_err());
    Ok(())
}

#[tokio::test]
async fn a_trusted_ui_keeps_its_own_sandbox_and_gets_its_own_origin() -> Result<()> {
    let fixture = FLEET.get().await?;
    fixture.echo.respond("/uploaded", |_| async {
        http::Response::builder().header("content-security-policy", "sandbox").body(full("")).unwrap()
    });
    for service in ["echo", "trusted"] {
        let opened = open(&fixture.fleet, service).await?;
        let cookie = opened.enter().await?;
        let response = opened.get("/uploaded").header("cookie", &cookie).send().await?;
        assert_eq!(response.headers.get_all("content-security-policy").iter().collect::<Vec<_>>(), ["sandbox"]);

        let handshake =
            opened.get("/stream").header("cookie", &cookie).header("origin", format!("http://{}", opened.host));
        echoes(&mut handshake.upgrade("websocket").await?).await?;
        let own = (service == "trusted").then(|| format!("http://trusted.demo.svc:{}", fixture.echo.port()));
        assert_eq!(fixture.echo.last("/stream").context("no request")?.header("origin"), own.as_deref());
    }
    Ok(())
}

#[tokio::test]
async fn no_path_leaves_the_service() -> Result<()> {
    let fixture = FLEET.get().await?;
    let opened = open(&fixture.fleet, "echo").await?;
    let (cookie, own, neighbour) = (opened.enter().await?, prefix("echo"), prefix("neighbour"));
    let pieces = ["/..", "/%2e%2e", "/.%252E", "%2f..", "%5c..", "/..;", "/.", "//", "/a", "/a", "?", &own, &neighbour];
    let ends = ["/http:neighbour:web/proxy-service/x", "/secrets", "/_fleet/clusters", "-other/"];
    let (mut random, mut counts) = (StdRng::seed_from_u64(18), [0, 0]);
    for _ in 0..300 {
        let mut target = String::from("/");
        target.extend((0..random.random_range(0..4)).flat_map(|_| pieces.choose(&mut random).copied()));
        target.extend(ends.choose(&mut random).copied());
        let target = target.strip_prefix('/').filter(|rest| rest.starts_with('/')).unwrap_or(&target);
        let response = opened.get(target).header("cookie", &cookie).send().await?;
        match response.status {
            400 => assert!(response.text().contains("out of the Service"), "{target}: {response:?}"),
            _ => assert!(target.ends_with(response.ok()?["target"].as_str().context("not the Service's")?), "{target}"),
        }
        counts[usize::from(response.status == 200)] += 1;
    }
    assert!(counts.iter().all(|count| *count > 50), "{counts:?}");
    assert!(fixture.neighbour.requests().iter().all(|request| request.target == "/ready"));
    Ok(())
}

#[tokio::test]
async fn it_works_with_the_hubs_context_and_names_what_the_gateway_refuses() -> Result<()> {
    let fleet = &FLEET.get().await?.fleet;
    let open = open_with(fleet, fleet.hub_api.address, "")?.args(["--no-browser"]);
    let opened = Opened::start(&open, &["cluster1", "demo/http:echo:web"]).await?;
    assert_eq!(opened.get("/a?b").header("cookie", opened.enter().await?).send().await?.ok()?["target"], "/a?b");
    for (args, cause) in [
        (["cluster1", "demo/hidden"], "not exposed"),
        (["nowhere", "demo/http:echo:web"], "is not registered"),
        (["cluster1", "demo/http:echo:web/../x"], "out of the Service"),
        (["cluster1", "echo"], "namespace/[scheme:]name"),
    ] {
        let output = open.output(args).await?;
        assert!(output.stdout.is_empty() && output.stderr.contains(cause), "{output:?}");
    }
    Ok(())
}
