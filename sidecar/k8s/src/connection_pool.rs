//! A client whose pooled connections can be discarded. After a network fault they may all be dead, and each would
//! cost a request its whole timeout.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use kube::{
    Client, Config,
    client::{Body, ClientBuilder},
};
use tower::Service;

/// A request that has no answer after this long is sent again on a new connection.
pub(crate) const HEDGE_DELAY: Duration = Duration::from_secs(2);

/// As an extension of a request, selects its connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Connection {
    Pooled,
    New,
}

static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Later requests use new connections.
pub(crate) fn reset() {
    GENERATION.fetch_add(1, Relaxed);
}

type Sending = BoxFuture<'static, kube::Result<Response<Body>>>;

pub(crate) fn builder(
    config: Config,
) -> kube::Result<
    ClientBuilder<impl Service<Request<Body>, Response = Response<Body>, Error = kube::Error, Future = Sending>>,
> {
    let namespace = config.default_namespace.clone();
    let (mut generation, mut inner) = (GENERATION.load(Relaxed), Client::try_from(config.clone())?);
    let send = move |request: Request<Body>| {
        let current = GENERATION.load(Relaxed);
        if generation != current
            && let Ok(new) = Client::try_from(config.clone())
        {
            (generation, inner) = (current, new);
        }
        let client = match request.extensions().get::<Connection>() {
            Some(Connection::New) => Client::try_from(config.clone()),
            _ => Ok(inner.clone()),
        };
        async move { client?.send(request).await }.boxed()
    };
    Ok(ClientBuilder::new(tower::service_fn(send), namespace))
}
