//! A server in the place of a replica's fleet API. It keeps each request open, and hands its ticket to the test.

use std::{
    convert::Infallible,
    os::unix::net,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use futures::{StreamExt, stream};
use http::{Request, Response, request::Parts};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixListener;

use super::*;

pub const TICKET: &str = "x-spokegate-ticket";

pub struct StandIn {
    seen: Arc<Mutex<Vec<Parts>>>,
    inner_socket: PathBuf,
    _server: Task,
}

/// A caller's request, which is open until this is dropped.
pub struct OpenRequest {
    /// Its `Audit-ID`.
    pub id: String,
    /// What the fleet API got.
    pub head: Parts,
    pub response: Streaming,
    pub inner: Inner,
}

/// Calls the inner listener with one ticket, each time on a new connection, and so on any worker.
#[derive(Clone)]
pub struct Inner {
    pub client: Client,
    pub ticket: String,
}

impl Inner {
    pub fn request(&self, method: &str, target: impl AsRef<str>) -> Call {
        self.client.request(method, target).header(TICKET, &self.ticket)
    }

    pub fn get(&self, target: impl AsRef<str>) -> Call {
        self.request("GET", target)
    }
}

impl StandIn {
    pub fn replace(pod: &Pod) -> Result<Self> {
        pod.fleet_api.kill();
        let socket = pod.fleet_dir.join("api.sock");
        std::fs::remove_file(&socket)?;
        let (listener, seen) = (net::UnixListener::bind(socket)?, Arc::<Mutex<Vec<Parts>>>::default());
        listener.set_nonblocking(true)?;
        let heads = seen.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            heads.lock().unwrap().push(request.into_parts().0);
            async { Ok::<_, Infallible>(Response::new(streamed(stream::iter(["\n"]).chain(stream::pending())))) }
        });
        let server = Task::spawn(async move {
            let listener = UnixListener::from_std(listener).expect("the runtime takes the socket");
            while let Ok((stream, _)) = listener.accept().await {
                let server = http2::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        Ok(Self { seen, inner_socket: pod.fleet_dir.join("inner.sock"), _server: server })
    }

    pub async fn open(&self, call: Call) -> Result<OpenRequest> {
        let id = format!("id-{}", rand::random::<u64>());
        let response = call.header("audit-id", &id).stream().await?;
        ensure!(response.status == 200, "{:?}", response.collect().await?);
        let head = self.seen.lock().unwrap().iter().find(|head| head.headers["audit-id"] == id).cloned();
        let head = head.context("the request did not reach the fleet API")?;
        let ticket = head.headers[TICKET].to_str()?.into();
        Ok(OpenRequest {
            id,
            head,
            response,
            inner: Inner { client: Client::unix(&self.inner_socket).http2(), ticket },
        })
    }
}
