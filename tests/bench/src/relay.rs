//! Servers that only copy bytes.

use std::net::SocketAddr;

use anyhow::Result;
use spokegate_tests::{Client, Fleet, Process, Task};
use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpStream},
};

/// As much as a sidecar moves at once.
const BUFFER: usize = 64 << 10;

/// wrk cannot present a client certificate, so this originates TLS for it.
pub fn originate_tls(client: Client) -> Result<(Task, SocketAddr)> {
    Task::listen(([127, 0, 0, 1], 0).into(), move |mut downstream| {
        let client = client.clone();
        async move { Ok(tokio::io::copy_bidirectional(&mut downstream, &mut client.dial().await?).await.map(drop)?) }
    })
}

/// A process in the place of a sidecar, which neither encrypts nor frames.
pub fn process(fleet: &Fleet, name: &str, to: SocketAddr) -> Result<(Process, SocketAddr)> {
    let from = fleet.free_address()?;
    let args = ["--relay".into(), from.to_string(), to.to_string()];
    Ok((fleet.spawn(name, &std::env::current_exe()?, args)?, from))
}

/// What that process runs, on one thread.
pub fn run(from: SocketAddr, to: SocketAddr) -> Result<()> {
    let copy = move |mut downstream: TcpStream| async move {
        let mut upstream = TcpStream::connect(to).await?;
        downstream.set_nodelay(true).and(upstream.set_nodelay(true))?;
        copy_bidirectional_with_sizes(&mut downstream, &mut upstream, BUFFER, BUFFER).await
    };
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let listener = TcpListener::bind(from).await?;
        loop {
            tokio::spawn(copy(listener.accept().await?.0));
        }
    })
}
