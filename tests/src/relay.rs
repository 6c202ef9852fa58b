//! A TCP relay that breaks the network path to one server.

use std::{
    future::pending,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::Result;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::watch,
    time::sleep,
};

use crate::Task;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Up,
    /// Each burst of data from the server is delayed by this.
    Slow(Duration),
    /// Connections are closed, and so is each new one.
    Closed,
    /// Connections stay open and carry nothing. They stay so when the link is up again, as if a NAT had dropped them.
    BlackHole,
}

pub struct Relay {
    pub address: SocketAddr,
    link: watch::Sender<Link>,
    _server: Task,
}

impl Relay {
    pub fn start(destination: SocketAddr) -> Result<Self> {
        let (link, state) = watch::channel(Link::Up);
        let serve = move |client| relay(client, destination, state.clone());
        let (server, address) = Task::listen((Ipv4Addr::LOCALHOST, 0).into(), serve)?;
        Ok(Self { address, link, _server: server })
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn relay(mut client: TcpStream, destination: SocketAddr, mut link: watch::Receiver<Link>) -> Result<()> {
    let mut server = TcpStream::connect(destination).await?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let (requests, responses) =
        (tokio::io::copy(&mut from_client, &mut to_server), copy(&mut from_server, &mut to_client, link.clone()));
    let broken = async { link.wait_for(|link| matches!(link, Link::Closed | Link::BlackHole)).await.map(|link| *link) };
    tokio::select! {
        biased;
        broken = broken => if broken? == Link::BlackHole { pending().await },
        _ = requests => {}
        _ = responses => {}
    }
    Ok(())
}

async fn copy(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    link: watch::Receiver<Link>,
) -> Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    while let length @ 1.. = from.read(&mut buffer).await? {
        let state = *link.borrow();
        if let Link::Slow(delay) = state {
            sleep(delay).await;
        }
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}
