//! The runtime of the harness's own servers. Each test has a runtime that ends with it, and a
//! shared fleet must outlive that.

use std::{net::SocketAddr, sync::LazyLock};

use anyhow::{Context, Result};
use tokio::{
    net::{TcpSocket, TcpStream},
    runtime::Runtime,
    task::{AbortHandle, JoinSet},
};

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("cannot start a runtime"));

/// Large enough for every connection of a burst, which avoids SYN retransmits.
const BACKLOG: u32 = 4096;

/// Aborted when dropped.
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(RUNTIME.spawn(work).abort_handle())
    }

    /// Serves each connection to `address`, and returns the address as bound.
    pub fn listen<F>(address: SocketAddr, serve: impl Fn(TcpStream) -> F + Send + 'static) -> Result<(Self, SocketAddr)>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let _inside = RUNTIME.enter();
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let listener = socket.listen(BACKLOG)?;
        let bound = listener.local_addr()?;
        let task = Self::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    accepted = listener.accept() => if let Ok((stream, _)) = accepted {
                        let _ = stream.set_nodelay(true);
                        connections.spawn(serve(stream));
                    },
                    Some(_) = connections.join_next() => {}
                }
            }
        });
        Ok((task, bound))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
