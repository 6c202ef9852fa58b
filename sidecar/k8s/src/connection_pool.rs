//! A client whose pooled connections can be discarded. After a network fault they may all be dead, and each would
//! cost a request its whole timeout.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use kube::{
    Client, Config,
    client::{Body, ClientBuilder},
};
use tower::Service;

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
    let send = move |request| {
        let current = GENERATION.load(Relaxed);
        if generation != current
            && let Ok(new) = Client::try_from(config.clone())
        {
            (generation, inner) = (current, new);
        }
        let inner = inner.clone();
        async move { inner.send(request).await }.boxed()
    };
    Ok(ClientBuilder::new(tower::service_fn(send), namespace))
}
