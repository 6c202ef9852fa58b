//! One request's connection to hub Envoy's inner listener. All that it sends has that request's ticket.
//!
//! No connection is shared, so one caller's unread responses stall nobody else. And one Envoy worker gets all the calls
//! of a request, so the gate's reviews are made once.

use std::{io, path::Path, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header, uri::PathAndQuery};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::TokioIo;
use spokegate_supervisor::spawn_isolated;
use spokegate_types::header_names::{DEFAULT_HOST, TICKET};
use tokio::{net::UnixStream, sync::Mutex};

use crate::clusters::{Body, BoxError};

/// What an unread response holds in this process. On a Unix socket, a small window costs no throughput.
const STREAM_WINDOW: u32 = 64 * 1024;
/// The maximum: it must exceed all that unread responses can hold, or they stall the others.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
/// While Envoy drains, it follows each response with a GOAWAY. Every call is a read, and so may be repeated.
const ATTEMPTS: usize = 8;
/// A query that has enough cancels all its other calls at once, and their frames may still be on the way.
const MAX_RESET_STREAMS: usize = 10_000;

/// Runs hyper's tasks, so that a panic in one is counted.
#[derive(Clone, Copy)]
pub struct Isolated;

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Isolated {
    fn execute(&self, task: F) {
        spawn_isolated(task);
    }
}

pub struct InnerClient {
    socket: Arc<Path>,
    ticket: HeaderValue,
    /// The caller's, for the clusters' audit logs.
    user_agent: Option<HeaderValue>,
    /// The current connection, and how many came before it.
    connection: Mutex<Option<(SendRequest<Full<Bytes>>, u64)>>,
}

impl InnerClient {
    pub fn new(socket: Arc<Path>, mut ticket: HeaderValue, user_agent: Option<HeaderValue>) -> Self {
        ticket.set_sensitive(true);
        Self { socket, ticket, user_agent, connection: Mutex::default() }
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
        let (mut head, body) = request.into_parts();
        let url = head.uri.path_and_query().map_or("/", PathAndQuery::as_str);
        head.uri = Uri::try_from(format!("https://{DEFAULT_HOST}{url}"))?;
        head.headers.insert(TICKET, self.ticket.clone());
        head.headers.extend(self.user_agent.clone().map(|user_agent| (header::USER_AGENT, user_agent)));
        let (mut failed, mut attempts) = (None, 0);
        loop {
            let (mut sender, generation) = self.connection_after(failed).await?;
            attempts += 1;
            match sender.send_request(Request::from_parts(head.clone(), Full::new(body.clone()))).await {
                Ok(response) => return Ok(response.map(|body| body.map_err(BoxError::from).boxed())),
                Err(error) if attempts == ATTEMPTS || is_stream_error(&error) => return Err(error.into()),
                Err(_) => failed = Some(generation),
            }
        }
    }

    /// The current connection, or a new one if that is the one that has `failed`.
    async fn connection_after(&self, failed: Option<u64>) -> Result<(SendRequest<Full<Bytes>>, u64), BoxError> {
        let mut connection = self.connection.lock().await;
        let generation = match &*connection {
            Some((sender, generation)) if Some(*generation) != failed => return Ok((sender.clone(), *generation)),
            Some((_, generation)) => generation + 1,
            None => 0,
        };
        Ok(connection.insert((self.connect().await?, generation)).clone())
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>, BoxError> {
        let unreachable = |error: io::Error| format!("the gateway's inner listener does not answer: {error}");
        let stream = UnixStream::connect(&self.socket).await.map_err(unreachable)?;
        let mut client = http2::Builder::new(Isolated);
        client.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        client.max_header_list_size(256 * 1024).max_concurrent_reset_streams(MAX_RESET_STREAMS);
        client.max_local_error_reset_streams(None);
        let (sender, driver) = client.handshake(TokioIo::new(stream)).await?;
        // It ends once the last sender and the last body are dropped.
        spawn_isolated(driver);
        Ok(sender)
    }
}

/// Whether this stream alone has failed, after Envoy has read it.
fn is_stream_error(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| cause.is_reset() && cause.reason() != Some(h2::Reason::REFUSED_STREAM))
}
