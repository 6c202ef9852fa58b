//! An HTTP/2 connection that is reused between calls, like a controller's.

use anyhow::Result;

use super::{Call, Client, Connection, HttpResponse};

/// Reconnects when the server closes. It never retries a request that the server may have processed.
pub struct PersistentConnection {
    client: Client,
    open: Option<Connection>,
}

impl PersistentConnection {
    pub fn new(client: &Client) -> Self {
        Self { client: client.http2(), open: None }
    }

    pub async fn send(&mut self, call: impl Fn(&Client) -> Call) -> Result<HttpResponse> {
        loop {
            let (mut connection, is_reused) = match self.open.take() {
                Some(connection) => (connection, true),
                None => (self.client.connect().await?, false),
            };
            match call(&self.client).send_on(&mut connection).await {
                Ok(response) => {
                    self.open = Some(connection);
                    return Ok(response);
                }
                Err(error) if is_reused && was_not_processed(&error) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// The cases in which HTTP/2 guarantees that the request was not processed. client-go retries these too.
fn was_not_processed(error: &anyhow::Error) -> bool {
    let is_graceful_close = |error: &h2::Error| error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
    error.chain().any(|cause| {
        cause.downcast_ref::<hyper::Error>().is_some_and(|error| error.is_canceled() || error.is_closed())
            || cause.downcast_ref::<h2::Error>().is_some_and(is_graceful_close)
    })
}
