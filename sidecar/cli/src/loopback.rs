//! An HTTP server for the browser on this machine.

use std::{
    convert::Infallible,
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use futures::future::select_all;
use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::client::{StreamingBody, full_body};

/// Tries to find a port that is free for both IPv4 and IPv6.
const BIND_ATTEMPTS: usize = 16;
/// After a failed `accept`, as when file descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub struct Loopback {
    pub port: u16,
    listeners: Vec<TcpListener>,
}

impl Loopback {
    /// Port 0 is any. A browser tries both addresses for `localhost`, so another user must not get either.
    pub async fn bind(port: u16) -> io::Result<Self> {
        for _ in 0..BIND_ATTEMPTS {
            let ipv4 = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
            let port = ipv4.local_addr()?.port();
            match TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await {
                Ok(ipv6) => return Ok(Self { port, listeners: vec![ipv4, ipv6] }),
                Err(error) if matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) => {}
                // This machine has no IPv6.
                Err(_) => return Ok(Self { port, listeners: vec![ipv4] }),
            }
        }
        Err(ErrorKind::AddrInUse.into())
    }

    pub async fn serve<H, F>(self, handler: H) -> Infallible
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
        F: Future<Output = Response<StreamingBody>> + Send + 'static,
    {
        loop {
            let (accepted, ..) = select_all(self.listeners.iter().map(|listener| Box::pin(listener.accept()))).await;
            let Ok((stream, _)) = accepted else {
                tokio::time::sleep(ACCEPT_BACKOFF).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let handler = handler.clone();
            let service = service_fn(move |request| {
                let response = handler(request);
                async move { Ok::<_, Infallible>(response.await) }
            });
            // With a timer, hyper closes a connection that sends no request.
            let connection =
                http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
            detach(connection.with_upgrades());
        }
    }
}

/// For the work of one connection, whose failure only its peer needs to see.
#[expect(clippy::disallowed_methods, reason = "the CLI has no supervisor")]
pub fn detach(work: impl Future<Output: Send> + Send + 'static) {
    tokio::spawn(work);
}

/// A response of our own, which no browser stores, sniffs, frames or names as a referrer.
pub fn page(status: StatusCode, content_type: &'static str, body: String) -> Response<StreamingBody> {
    let mut response = Response::new(full_body(body));
    *response.status_mut() = status;
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub fn text_page(status: StatusCode, text: impl std::fmt::Display) -> Response<StreamingBody> {
    page(status, "text/plain; charset=utf-8", format!("{text}\n"))
}
