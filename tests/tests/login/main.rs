//! `spokegate login` and the commands that follow it, at a real OpenID provider.

mod contexts;
mod hostile_gateway;
mod renewal;
mod signing_in;
mod workstation;

use anyhow::Result;
use serde_json::{Map, json};
use spokegate_tests::*;

/// Each test has an account of its own, so that it can count the provider's grants.
const ACCOUNTS: [&str; 14] = [
    "pkce", "device", "pin", "logout", "refresh", "tab", "closed", "brief", "contexts", "prune", "victim", "text",
    "outage", "krew",
];

struct Fixture {
    fleet: Fleet,
    provider: OidcProvider,
    _files: Sandbox,
}

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| Box::pin(set_up()));

async fn set_up() -> Result<Fixture> {
    let claims = |name: &str| {
        let lifetime = if name == "brief" { 8 } else { 3600 };
        json!({"email": format!("{name}@example.com"), "email_verified": true, "groups": ["sre"], "tokenSeconds": lifetime})
    };
    let mut accounts: Map<_, _> = ACCOUNTS.into_iter().map(|name| (name.into(), claims(name))).collect();
    accounts.insert("unverified".into(), json!({"email": "pkce@example.com", "email_verified": false}));
    let files = Sandbox::new(Some("login-provider"))?;
    let provider = OidcProvider::start(&files, &Authority::new("issuer")?, accounts.into()).await?;
    let builder = Fleet::builder().hub_values(provider.hub_values());
    let fleet = builder.hub_values(json!({"userServer": {"domain": "gate.test"}})).start().await?;
    fleet.cluster("cluster1").api.bind(Some("demo"), "view", "Group", "sre").await?;
    let settings = json!({"metadata": {"name": "settings"}});
    fleet.cluster("cluster1").api.create("/api/v1/namespaces/demo/configmaps", settings).await?;
    Ok(Fixture { fleet, provider, _files: files })
}
