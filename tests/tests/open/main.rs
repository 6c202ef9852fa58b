//! `spokegate open`, with a real browser and with requests that no browser sends.

mod browser;
mod firefox;
mod requests;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use serde_json::json;
use spokegate_tests::*;

static FLEET: SharedFleet<Fixture> = SharedFleet::with_setup(|| Box::pin(set_up()));

struct Fixture {
    fleet: Fleet,
    /// For the test with a browser.
    app: Recorder,
    /// Also exposed as `trusted`, with `trustedUI`.
    echo: Recorder,
    /// Exposed too, and never opened.
    neighbour: Recorder,
}

async fn set_up() -> Result<Fixture> {
    let (fleet, app, echo, neighbour) =
        (Fleet::builder().start().await?, Recorder::http()?, Recorder::http()?, Recorder::http()?);
    let services = [("app", &app), ("echo", &echo), ("trusted", &echo), ("neighbour", &neighbour)];
    let entry =
        |name| json!({"namespace": "demo", "service": name, "protocol": "http", "trustedUI": name == "trusted"});
    fleet.expose(json!(services.map(|(name, _)| entry(name))).to_string()).await?;
    for (name, server) in services {
        fleet.cluster("cluster1").api.external_service("demo", name, server.port()).await?;
        let (alice, url) = (fleet.client().token(fleet.alice()), format!("{}/ready", prefix(name)));
        eventually("the Service answers", || async { alice.get(&url).send().await?.ok() }).await?;
    }
    Ok(Fixture { fleet, app, echo, neighbour })
}

fn prefix(service: &str) -> String {
    format!("/cluster1/api/v1/namespaces/demo/services/http:{service}:web/proxy-service")
}

/// `spokegate open` as alice, with a context that leads to `server`.
fn open_with(fleet: &Fleet, server: SocketAddr, path: &str) -> Result<Tool> {
    let ca_file = if server == fleet.users_address { fleet.ca_file() } else { fleet.hub_api.ca_file.clone() };
    let config = kubeconfig("context", server, &ca_file, json!({"token": fleet.alice()}));
    let config = config.replace(&server.to_string(), &format!("{server}{path}"));
    Ok(fleet
        .spokegate()
        .env("KUBECONFIG", fleet.file(&format!("{}.kubeconfig", rand::random::<u64>()), config)?)
        .args(["open"]))
}

/// A running `spokegate open`.
struct Opened {
    client: Client,
    host: String,
    /// The path and the secret of the URL that it has printed.
    entry: String,
    _process: Running,
}

impl Opened {
    async fn start(open: &Tool, args: &[&str]) -> Result<Self> {
        let mut process = open.spawn(args)?;
        let url = process.next_line().await?;
        let (host, path) = url.strip_prefix("http://").and_then(|rest| rest.split_once('/')).context("no URL")?;
        let port = host.split_once(".localhost:").context("another host")?.1.parse()?;
        let client = Client::plain(SocketAddr::from(([127, 0, 0, 1], port)));
        Ok(Self { client, host: host.into(), entry: format!("/{path}"), _process: process })
    }

    fn get(&self, target: &str) -> Call {
        self.client.get(target).header("host", &self.host)
    }

    /// Uses the secret, and returns the cookie.
    async fn enter(&self) -> Result<String> {
        let response = self.get(&self.entry).send().await?;
        response
            .success()?
            .header("set-cookie")
            .and_then(|it| it.split(';').next())
            .map(Into::into)
            .context("no cookie")
    }
}
