//! The CLI behind a proxy.

use std::{fs, net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{ForwardProxy, Task};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{FLEET, doctor::diagnose, gateway_flags, hub_kubeconfig};

#[tokio::test]
async fn the_doctor_uses_the_same_proxy_to_the_gateway_as_kubectl() -> Result<()> {
    let fleet = FLEET.get().await?;
    let proxy = ForwardProxy::start(fleet.users_address, Duration::ZERO)?;
    // The hub is exempt, and the gateway is not.
    let hub = hub_kubeconfig(fleet, json!({"token": fleet.alice()}))?;
    fs::write(&hub, fs::read_to_string(&hub)?.replace("https://127.0.0.1", "https://localhost"))?;
    let cli = fleet.spokegate().env("KUBECONFIG", hub).env("HTTPS_PROXY", proxy.url()).env("NO_PROXY", "localhost");
    let [server, ca] = gateway_flags(fleet);
    diagnose(&cli, &["cluster1", &server, &ca], Value::Null).await?;
    assert!(proxy.connections() > 0);

    let wrong_ca = format!("--certificate-authority={}", fleet.hub_api.ca_file.display());
    diagnose(&cli, &["cluster1", &server, &wrong_ca], "Tls").await.map(drop)
}

/// SOCKS 5 with no password, to one IPv4 address only.
async fn socks(mut client: TcpStream, destination: SocketAddr) -> Result<()> {
    client.read_exact(&mut [0; 3]).await?;
    client.write_all(&[5, 0]).await?;
    let mut request = [0; 10];
    client.read_exact(&mut request).await?;
    ensure!(request[8..] == destination.port().to_be_bytes(), "another destination");
    let mut server = TcpStream::connect(destination).await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?)
}

#[tokio::test]
async fn the_hub_may_be_behind_a_socks_proxy() -> Result<()> {
    let fleet = FLEET.get().await?;
    let hub = fleet.hub_api.address;
    let (_proxy, address) = Task::listen(fleet.free_address()?, move |client| socks(client, hub))?;
    let through = |proxy: SocketAddr| fleet.spokegate().env("HTTPS_PROXY", format!("socks5://{proxy}"));
    assert!(through(address).run(["status"]).await?.contains("cluster1"));
    assert!(through(fleet.free_address()?).fails(["status"]).await?.contains("cannot reach the hub"));
    Ok(())
}
