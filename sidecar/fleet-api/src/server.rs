//! The HTTP/2 server on the Unix socket that hub Envoy routes `/_fleet/…` to.

use std::{
    convert::Infallible,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::TokioIo;
use spokegate_supervisor::{fail_liveness, listen::listen_unix, sleep, spawn, spawn_isolated};
use tokio::net::{UnixListener, UnixStream};

use crate::{inner_client::Isolated, routes::Routes};

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const SOCKET_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Envoy's own limit. A `continue` token or a merged `resourceVersion` makes a long URL.
const MAX_HEADER_BYTES: u32 = 256 * 1024;
/// What one response may queue for a caller who does not read.
const SEND_BUFFER_BYTES: usize = 64 * 1024;

pub fn serve(socket: &Path, routes: Arc<Routes>) -> io::Result<()> {
    listen("fleet API server", socket, move |stream| handle_connection(stream, routes.clone()))
}

/// Runs `handle` for each connection.
pub fn listen<F>(name: &'static str, socket: &Path, handle: impl Fn(UnixStream) -> F + Send + 'static) -> io::Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    spawn(name, accept(listen_unix(socket)?, handle));
    spawn("socket watch", watch_socket(socket.into()));
    Ok(())
}

async fn accept<F: Future<Output = ()> + Send + 'static>(listener: UnixListener, handle: impl Fn(UnixStream) -> F) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(spawn_isolated(handle(stream))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

async fn handle_connection(stream: UnixStream, routes: Arc<Routes>) {
    let service = service_fn(move |request| {
        let routes = routes.clone();
        async move { Ok::<_, Infallible>(routes.respond(request).await) }
    });
    let mut server = http2::Builder::new(Isolated);
    // Envoy resets a stream whenever its caller leaves. That is no attack, and others' streams share the connection.
    server.max_pending_accept_reset_streams(usize::MAX).max_local_error_reset_streams(None);
    server.max_header_list_size(MAX_HEADER_BYTES).max_send_buf_size(SEND_BUFFER_BYTES);
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(%error, "a connection from Envoy has failed");
    }
}

/// Only a restart brings a socket back.
async fn watch_socket(socket: PathBuf) {
    loop {
        if !socket.exists() {
            fail_liveness(format!("the socket {} was removed", socket.display()));
        }
        sleep(SOCKET_CHECK_INTERVAL).await;
    }
}
