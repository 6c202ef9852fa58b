//! Idle streams, and load balancers that drop a connection after 60 s idle.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::*;
use tokio::{io::AsyncReadExt, io::AsyncWriteExt, net::TcpStream, time::timeout};

use crate::{
    fixture::{CONFIG_MAPS, service, single},
    mode::sized,
};

/// Relays like the strictest load balancer: only payload resets the idle timeout.
async fn relay_with_idle_timeout(mut client: TcpStream, mut server: TcpStream, idle_timeout: Duration) -> Result<()> {
    let (mut up, mut down) = ([0; 4096], [0; 4096]);
    loop {
        let step = async {
            tokio::select! {
                read = client.read(&mut up) => server.write_all(filled(&up, read?)?).await?,
                read = server.read(&mut down) => client.write_all(filled(&down, read?)?).await?,
            }
            anyhow::Ok(())
        };
        timeout(idle_timeout, step).await??;
    }
}

fn filled(buffer: &[u8], read: usize) -> Result<&[u8]> {
    ensure!(read > 0, "closed");
    Ok(&buffer[..read])
}

/// The seconds until the next TCP keepalive of each connection that `port` has accepted.
fn keepalives(port: u16) -> Result<Vec<u64>> {
    let table = fs::read_to_string("/proc/net/tcp")?;
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let accepted = rows.filter(|row| row[1].ends_with(&format!(":{port:04X}")) && row[3] == "01");
    let due = |timer: &str| u64::from_str_radix(timer.strip_prefix("02:")?, 16).ok().map(|ticks| ticks / 100);
    Ok(accepted.map(|row| due(row[5]).unwrap_or(u64::MAX)).collect())
}

#[tokio::test]
async fn idle_streams_outlive_a_load_balancers_timeout() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let (gateway, idle_timeout) = (fixture.fleet.users_address, Duration::from_secs(sized(35, 60)));
    let (_balancer, front) = Task::listen(([127, 0, 0, 1], 0).into(), move |client| async move {
        relay_with_idle_timeout(client, TcpStream::connect(gateway).await?, idle_timeout).await
    })?;
    let alice = fixture.alice().at(front);
    let target = format!("/cluster1{CONFIG_MAPS}?watch=true&fieldSelector=metadata.name=after-silence");
    let mut watch = alice.http2().get(target).stream().await?;

    // HTTP/1.1 has no pings. There, TCP keepalives serve the balancers that track packets.
    let mut upgraded = fixture.alice().get(service("cluster1", "/")).upgrade("websocket").await?;
    eventually("each connection has a keepalive due", || async {
        let due = keepalives(gateway.port())?;
        ensure!(due.len() >= 2 && due.iter().all(|seconds| *seconds <= 25), "{due:?}");
        Ok(())
    })
    .await?;

    // A later idle connection is dropped, which shows that the timeout has passed.
    let mut silent = alice.get(service("cluster1", "/")).upgrade("websocket").await?;
    assert!(timeout(idle_timeout + WAIT_TIMEOUT, silent.read_u8()).await?.is_err());

    let object = json!({"metadata": {"name": "after-silence"}});
    fixture.fleet.cluster("cluster1").api.create(CONFIG_MAPS, object).await?;
    assert_eq!(watch.next_json().await?["type"], "ADDED");
    echoes(&mut upgraded).await
}
