//! Sends the requests of one query to clusters, within its deadline and its caller's quota.

use std::{future::Future, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use spokegate_types::names::ClusterName;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout_at},
};

use super::{
    failure::Failure,
    limits::Limits,
    outcomes::{OnFailure, Outcomes},
    quota::{Buffer, Quota},
    response::Status,
};
use crate::clusters::{Body, BoxError, Cluster, Clusters, GatewayError};

const ERROR_BODY_BYTES: usize = 16 * 1024;
/// A query reads only a few larger documents at once. Flow control holds back the others.
const SMALL_BODY_BYTES: usize = 32 * 1024;
const LARGE_BODIES: usize = 16;
/// Where one answer is enough, twice as many clusters are asked after each such interval.
const HEDGE_INTERVAL: Duration = Duration::from_millis(100);

/// [`Clusters`] as a trait object.
trait Gateway: Send + Sync {
    fn selected(&self) -> BoxFuture<'_, Result<Vec<Cluster>, GatewayError>>;
    fn call<'a>(&'a self, to: &'a ClusterName, request: Request<Bytes>) -> BoxFuture<'a, Sent>;
}

type Sent = Result<Response<Body>, BoxError>;

impl<C: Clusters> Gateway for C {
    fn selected(&self) -> BoxFuture<'_, Result<Vec<Cluster>, GatewayError>> {
        self.list().boxed()
    }

    fn call<'a>(&'a self, to: &'a ClusterName, request: Request<Bytes>) -> BoxFuture<'a, Sent> {
        self.send(to, request).boxed()
    }
}

/// One open request of a caller.
pub struct Query {
    gateway: Box<dyn Gateway>,
    large_bodies: Semaphore,
    pub caller: [u8; 32],
    pub selection: String,
    pub quota: Arc<Quota>,
    pub limits: Limits,
    pub on_failure: OnFailure,
    pub deadline: Duration,
}

impl Query {
    pub fn new(
        clusters: impl Clusters,
        quota: Arc<Quota>,
        limits: Limits,
        on_failure: OnFailure,
        deadline: Duration,
    ) -> Self {
        let (caller, selection) = (clusters.caller_digest(), clusters.selection());
        let (gateway, large_bodies) = (Box::new(clusters), Semaphore::new(LARGE_BODIES));
        Self { gateway, large_bodies, caller, selection, quota, limits, on_failure, deadline }
    }

    pub async fn clusters(&self) -> Result<Vec<Cluster>, Status> {
        Ok(self.gateway.selected().await?)
    }

    /// Spares the other clusters a query that is known to fail.
    pub fn check_available(&self, clusters: &[Cluster]) -> Result<(), Status> {
        let mut outcomes = Outcomes::default();
        for cluster in clusters {
            let unavailable = cluster.unavailable.clone().map(Failure::Unavailable);
            outcomes.record(&cluster.name, unavailable.map_or(Ok(()), Err));
        }
        outcomes.check(self.on_failure)
    }

    /// The body of a 200 or a 201. Any other status is a failure, a redirect too, and no header is read.
    pub async fn send(&self, cluster: &Cluster, request: Request<Bytes>) -> Result<Body, Failure> {
        #[derive(Default, Deserialize)]
        struct ErrorBody {
            message: String,
        }
        if let Some(why) = &cluster.unavailable {
            return Err(Failure::Unavailable(why.clone()));
        }
        let response = self.gateway.call(&cluster.name, request).await.map_err(|error| {
            tracing::debug!(cluster = %cluster.name, %error, "a request of a fleet query failed");
            Failure::Disconnected
        })?;
        let code = response.status();
        if matches!(code.as_u16(), 200 | 201) {
            return Ok(response.into_body());
        }
        let body = read_error_body(response.into_body()).await;
        Err(Failure::from_status(code, &serde_json::from_slice::<ErrorBody>(&body).unwrap_or_default().message))
    }

    /// The whole body of the answer, if it has at most `max_bytes`.
    pub async fn fetch(
        &self,
        cluster: &Cluster,
        request: Request<Bytes>,
        max_bytes: usize,
    ) -> Result<(Vec<u8>, Buffer), Failure> {
        let mut body = self.send(cluster, request).await?;
        let (mut bytes, mut memory, mut permit) = (Vec::new(), self.quota.buffer_for(&cluster.name), None);
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|_| Failure::Disconnected)?.into_data().unwrap_or_default();
            let size = bytes.len() + data.len();
            if size > max_bytes {
                return Err(Failure::TooLarge("it is larger than any such document should be"));
            }
            if size > SMALL_BODY_BYTES && permit.is_none() {
                permit = Some(self.large_bodies.acquire().await);
            }
            memory.resize(size)?;
            bytes.extend_from_slice(&data);
            tokio::task::coop::consume_budget().await;
        }
        Ok((bytes, memory))
    }

    /// Runs the requests of `work`, which go to one cluster, as one of the caller's requests in flight.
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        self.until(Instant::now() + self.deadline, work).await
    }

    async fn until<T>(&self, end: Instant, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let permit = timeout_at(end, self.quota.request_permit()).await;
        if permit.is_err() || Instant::now() >= end {
            return Err(Failure::NotAsked);
        }
        timeout_at(end, work).await.unwrap_or(Err(Failure::TimedOut))
    }

    /// Runs `ask` for each index below `count`, all under one deadline. The results come as they are ready.
    pub fn each<'a, T, F>(&'a self, count: usize, ask: impl Fn(usize) -> F + Send + 'a) -> Results<'a, T>
    where
        T: Send + 'a,
        F: Future<Output = Result<T, Failure>> + Send + 'a,
    {
        self.staggered(count, Duration::ZERO, ask)
    }

    /// The same for a caller that stops at the first good result: most clusters are then never asked.
    pub fn hedged<'a, T, F>(&'a self, count: usize, ask: impl Fn(usize) -> F + Send + 'a) -> Results<'a, T>
    where
        T: Send + 'a,
        F: Future<Output = Result<T, Failure>> + Send + 'a,
    {
        self.staggered(count, HEDGE_INTERVAL.min(self.deadline / 32), ask)
    }

    fn staggered<'a, T, F>(
        &'a self,
        count: usize,
        interval: Duration,
        ask: impl Fn(usize) -> F + Send + 'a,
    ) -> Results<'a, T>
    where
        T: Send + 'a,
        F: Future<Output = Result<T, Failure>> + Send + 'a,
    {
        let start = Instant::now();
        let asks = stream::iter(0..count).map(move |index| {
            let work = ask(index).boxed();
            async move {
                let delay = (interval * (index + 1).ilog2()).saturating_sub(start.elapsed());
                if !delay.is_zero() {
                    sleep(delay).await;
                }
                (index, self.until(start + self.deadline, work).await)
            }
        });
        asks.buffer_unordered(self.limits.caller.requests).boxed()
    }

    /// The first answer of any of `clusters`, and whose it is.
    pub async fn first<'a, T, F>(
        &'a self,
        clusters: &'a [Cluster],
        ask: impl Fn(usize) -> F + Send + 'a,
    ) -> Result<(&'a ClusterName, T), Status>
    where
        T: Send + 'a,
        F: Future<Output = Result<T, Failure>> + Send + 'a,
    {
        let (mut outcomes, mut results) = (Outcomes::default(), self.hedged(clusters.len(), ask));
        while let Some((index, result)) = results.next().await {
            if let Some(answer) = outcomes.record(&clusters[index].name, result) {
                return Ok((&clusters[index].name, answer));
            }
        }
        Err(outcomes.check(OnFailure::Fail).err().unwrap_or_else(|| outcomes.incomplete()))
    }
}

pub type Results<'a, T> = BoxStream<'a, (usize, Result<T, Failure>)>;

fn read_error_body(body: Body) -> BoxFuture<'static, Bytes> {
    let collected = Limited::new(body, ERROR_BODY_BYTES).collect();
    collected.map(|body| body.map(|body| body.to_bytes()).unwrap_or_default()).boxed()
}

/// A GET that has none of the caller's headers.
pub fn get_request(url: &str, accept: &'static str) -> Result<Request<Bytes>, Failure> {
    let request = Request::get(url).header(header::ACCEPT, HeaderValue::from_static(accept));
    request.body(Bytes::new()).map_err(|_| Failure::Status(http::StatusCode::BAD_REQUEST, "the URL is too long".into()))
}
