//! Each command with a context that leads through the gateway, to another cluster, or to a server that refuses it.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use spokegate_tests::{Fleet, Recorder, Task, Tool, full};

use crate::{FLEET, cli_as_alice, cli_through_gateway, doctor::diagnose, kubeconfig::whoami, proxies::socks};

/// The commands that need the hub's API server.
fn hub_commands(fleet: &Fleet) -> Result<Vec<Vec<String>>> {
    let spoke =
        json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": "saved"}, "spec": {}});
    let (saved, backup) = (fleet.file("saved-spoke.json", spoke.to_string())?, fleet.path("unwritten.json"));
    let (restore, backup) = (format!("restore {}", saved.display()), format!("backup {}", backup.display()));
    let lines = [
        "status",
        "status --watch",
        "join x",
        "suspend x",
        "resume x",
        "rotate-ca",
        "rotate-ca --status",
        "revoke --list",
        &backup,
        &restore,
    ];
    Ok(lines.map(|line| line.split(' ').map(String::from).collect()).into())
}

async fn printed_servers(cli: &Tool, args: &[&str]) -> Result<Vec<Value>> {
    let config: Value = serde_json::from_str(&cli.clone().args(["kubeconfig", "-o", "json"]).run(args).await?)?;
    Ok(config["clusters"].as_array().into_iter().flatten().map(|named| named["cluster"]["server"].clone()).collect())
}

#[tokio::test]
async fn the_cli_works_with_the_kubeconfig_that_it_wrote() -> Result<()> {
    let fleet = FLEET.get().await?;
    let written = cli_as_alice(fleet)?.run(["kubeconfig", "cluster1"]).await?;
    let file = fleet.file("written.kubeconfig", &written)?;
    let cli = fleet.spokegate().env("KUBECONFIG", &file);
    assert_eq!(cli.run(["kubeconfig", "cluster1"]).await?, written);
    assert_eq!(diagnose(&cli, &["cluster1", "--in=demo"], Value::Null).await?["identity"]["username"], "alice");
    diagnose(&cli, &["typo"], "ClusterUnknown").await?;
    cli.run(["kubeconfig", "cluster1", "--merge", "--prefix=again-"]).await?;
    assert_eq!(whoami(Path::new(&file), "again-cluster1").await?, "alice");
    let by_host = format!("https://other.gate.test:{}", fleet.users_address.port());
    assert_eq!(printed_servers(&cli, &["other", "--by-host"]).await?, [by_host]);

    assert!(printed_servers(&cli, &[]).await?.contains(&json!(format!("{}/cluster1", fleet.url()))));
    Ok(())
}

#[tokio::test]
async fn a_context_may_name_an_unavailable_cluster_no_cluster_or_its_cluster_by_host() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (alice, gateway) = (json!({"token": fleet.alice()}), fleet.users_address);
    // No DNS server knows the domain.
    let (_proxy, proxy) = Task::listen(fleet.free_address()?, move |client| socks(client, gateway))?;
    let by_host = |name: &str| format!("https://{name}.gate.test:{}", gateway.port());
    for (cluster, expected) in [
        (json!({"server": format!("{}/gone", fleet.url())}), format!("{}/cluster1", fleet.url())),
        (json!({"server": fleet.url()}), format!("{}/cluster1", fleet.url())),
        (json!({"server": format!("{}/_fleet/partial/all", fleet.url())}), format!("{}/cluster1", fleet.url())),
        (
            json!({"server": by_host("fleet") + "/_fleet/all", "proxy-url": format!("socks5://{proxy}")}),
            by_host("cluster1"),
        ),
        (json!({"server": by_host("gone"), "proxy-url": format!("socks5://{proxy}")}), by_host("cluster1")),
    ] {
        let cli = cli_through_gateway(fleet, cluster, alice.clone())?;
        assert_eq!(printed_servers(&cli, &["cluster1"]).await?, [expected]);
        diagnose(&cli, &["cluster1", "--in=demo"], Value::Null).await?;
        assert!(cli.run(["clusters"]).await?.contains("\ncluster1 "));
    }
    let closed = json!({"server": format!("https://{}/cluster1", fleet.free_address()?)});
    diagnose(&cli_through_gateway(fleet, closed, alice)?, &["cluster1"], "GatewayUnreachable").await.map(drop)
}

#[tokio::test]
async fn a_managed_cluster_cannot_name_another_gateway() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (api, decoy) =
        (&fleet.cluster("cluster1").api, Recorder::https(&fleet.hub_api.authority.server(&["127.0.0.1"])?)?);
    let data = json!({"url": format!("https://{}", decoy.address), "ca.crt": fleet.hub_api.authority.pem});
    api.create("/api/v1/namespaces/demo/configmaps", json!({"metadata": {"name": "spokegate-ca"}, "data": data}))
        .await?;
    let server = format!("{}/cluster1", fleet.url());
    let cli =
        cli_through_gateway(fleet, json!({"server": server}), json!({"token": fleet.alice()}))?.args(["-n", "demo"]);
    diagnose(&cli, &["cluster1", "--in=demo"], Value::Null).await?;
    assert_eq!(printed_servers(&cli, &["cluster1"]).await?, [server]);
    assert!(decoy.requests().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_command_that_needs_the_hub_names_the_flag_that_leads_there() -> Result<()> {
    let fleet = FLEET.get().await?;
    let through = |name: &str| {
        cli_through_gateway(
            fleet,
            json!({"server": format!("{}/{name}", fleet.url())}),
            json!({"token": fleet.alice()}),
        )
    };
    let direct = fleet.spokegate().env("KUBECONFIG", &fleet.cluster("cluster1").api.kubeconfig);
    for cli in [&through("cluster1")?, &through("gone")?, &direct] {
        for command in hub_commands(fleet)? {
            let error = cli.fails(&command).await?;
            assert!(
                error.contains("needs the hub's API server") && error.contains("--context"),
                "{command:?}: {error}"
            );
        }
    }
    assert!(direct.fails(["kubeconfig", "cluster1"]).await?.contains("--context"));
    Ok(())
}

#[tokio::test]
async fn an_api_error_is_one_line_with_the_servers_message() -> Result<()> {
    let fleet = FLEET.get().await?;
    let server = Recorder::https(&fleet.hub_api.authority.server(&["127.0.0.1"])?)?;
    server.respond("/", |request| async move {
        let code = if request.uri().path().ends_with("v1alpha1") { 200 } else { 503 };
        http::Response::builder().status(code).body(full("<p>no\n\u{1b}[2Jupstream</p>")).unwrap()
    });
    let cluster =
        json!({"server": format!("https://{}", server.address), "certificate-authority": fleet.hub_api.ca_file});
    let behind_proxy = cli_through_gateway(fleet, cluster, json!({"token": "t"}))?;
    for (cli, message) in [(cli_as_alice(fleet)?, "403: "), (behind_proxy, "503: <p>no  [2Jupstream</p>")] {
        for command in hub_commands(fleet)? {
            let error = cli.fails(&command).await?;
            let error = error.split_once("error: ").unwrap_or_default().1.trim_end();
            assert!(error.contains(message) && !error.contains(['{', '\n', '\u{1b}']), "{command:?}: {error}");
        }
    }
    Ok(())
}
