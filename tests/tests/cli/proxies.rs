//! The CLI behind a proxy.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use spokegate_tests::{ForwardProxy, Task};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{FLEET, cli_through_gateway, doctor::diagnose, gateway_flags};

#[tokio::test]
async fn the_doctor_uses_the_same_proxy_to_the_gateway_as_kubectl() -> Result<()> {
    let fleet = FLEET.get().await?;
    let proxy = ForwardProxy::start(fleet.users_address, Duration::ZERO)?;
    let cluster = json!({"server": format!("{}/cluster1", fleet.url()), "proxy-url": proxy.url()});
    let cli = cli_through_gateway(fleet, cluster, json!({"token": fleet.alice()}))?;
    let report = diagnose(&cli, &["cluster1"], Value::Null).await?;
    assert!(proxy.connections() > 1 && report["passed"][1]["hop"] == "cluster", "{report:#}");

    let [server, _] = gateway_flags(fleet);
    let wrong_ca = format!("--certificate-authority={}", fleet.hub_api.ca_file.display());
    diagnose(&cli, &["cluster1", &server, &wrong_ca], "Tls").await.map(drop)
}

/// SOCKS 5 with no password. Any host name with the port of `destination` leads there.
pub async fn socks(mut client: TcpStream, destination: SocketAddr) -> Result<()> {
    client.read_exact(&mut [0; 3]).await?;
    client.write_all(&[5, 0]).await?;
    let [5, 1, 0, 3] = client.read_u32().await?.to_be_bytes() else { bail!("not a CONNECT to a host name") };
    let mut name = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut name).await?;
    ensure!(client.read_u16().await? == destination.port(), "another destination");
    let mut server = TcpStream::connect(destination).await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?)
}

#[tokio::test]
async fn the_hub_may_be_behind_a_socks_proxy() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (api, hub) = (&fleet.hub_api, fleet.hub_api.address);
    let (_proxy, address) = Task::listen(fleet.free_address()?, move |client| socks(client, hub))?;
    // By a name, since the environment's proxy is never used for a loopback address.
    let cluster = json!({"server": format!("https://kubernetes:{}", hub.port()), "certificate-authority": api.ca_file});
    let cli = cli_through_gateway(fleet, cluster, json!({"token": api.token("admin")}))?;
    let through = |proxy: SocketAddr| cli.clone().env("HTTPS_PROXY", format!("socks5://{proxy}"));
    assert!(through(address).run(["status"]).await?.contains("cluster1"));
    assert!(through(fleet.free_address()?).fails(["status"]).await?.contains("cannot reach the hub"));
    Ok(())
}
