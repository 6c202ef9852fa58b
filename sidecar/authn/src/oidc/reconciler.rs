//! Fetches each issuer's keys on a timer and on demand, and publishes them.

use std::{sync::Arc, time::Duration};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use spokegate_k8s::{Event, EventRecorder, PodContext};
use spokegate_supervisor::{Backoff, sleep, spawn};
use spokegate_types::config::{JwtAuthenticator, TrustedIssuer};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};

use super::{discovery, expressions::ExpressionRules, keys::KeySet, validation};

/// How long a withdrawn key may stay trusted. A new key is fetched as soon as a token names it.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5 * 60);
/// Anyone can send a token with an unknown `kid`, and must not make us flood the issuer.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The filter's per-worker limit on requests that wait for keys is far lower.
const MAX_WAITERS: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct IssuerKeys {
    pub issuer: TrustedIssuer,
    keys: Arc<KeySet>,
}

/// Receives whether a fetch that began after the request has succeeded.
type Waiter = oneshot::Sender<bool>;

#[derive(Clone)]
pub struct Issuers {
    pub keys: watch::Receiver<Arc<Vec<IssuerKeys>>>,
    pub(super) expressions: Arc<[ExpressionRules]>,
    requests: Arc<[mpsc::Sender<Waiter>]>,
}

impl Issuers {
    /// `None` while the issuer has given no usable key.
    pub fn has_signed(&self, index: usize, token: &str) -> Option<bool> {
        let keys = self.keys.borrow().get(index)?.keys.clone();
        (keys.key_count() > 0).then(|| keys.has_signed(token))
    }

    /// Whether `keys` now has what the issuer published after this call. `None` for an unknown index.
    pub async fn refresh(&self, index: usize) -> Option<bool> {
        let (waiter, result) = oneshot::channel();
        let is_queued = self.requests.get(index)?.try_send(waiter).is_ok();
        Some(is_queued && result.await.unwrap_or(false))
    }
}

pub fn start(
    pod: &PodContext,
    settings: &[JwtAuthenticator],
    registry: &mut Registry,
) -> Result<Issuers, validation::ValidationError> {
    let expressions = validation::check(settings)?.into();
    let without_keys = |rules: &JwtAuthenticator| IssuerKeys {
        issuer: TrustedIssuer { rules: rules.clone(), keys: Default::default() },
        keys: Arc::default(),
    };
    let (sender, keys) = watch::channel(Arc::new(settings.iter().map(without_keys).collect::<Vec<_>>()));
    let (up, key_count) = <(Family<[(&str, String); 1], Gauge>, Family<_, Gauge>)>::default();
    registry.register("oidc_issuer_up", "Whether the last fetch of the issuer's keys succeeded", up.clone());
    registry.register("oidc_issuer_keys", "The issuer's usable keys", key_count.clone());

    let requests = settings.iter().enumerate().map(|(index, rules)| {
        let label = [("issuer", rules.issuer.url.clone())];
        let (requests, waiters) = mpsc::channel(MAX_WAITERS);
        let refresher = JwksRefresher {
            index,
            rules: rules.clone(),
            keys: sender.clone(),
            recorder: EventRecorder::new(pod),
            up: up.get_or_create_owned(&label),
            key_count: key_count.get_or_create_owned(&label),
        };
        spawn("OIDC key refresher", refresher.run(waiters));
        requests
    });
    Ok(Issuers { keys, expressions, requests: requests.collect() })
}

struct JwksRefresher {
    index: usize,
    rules: JwtAuthenticator,
    keys: watch::Sender<Arc<Vec<IssuerKeys>>>,
    recorder: EventRecorder,
    up: Gauge,
    key_count: Gauge,
}

impl JwksRefresher {
    async fn run(mut self, mut requests: mpsc::Receiver<Waiter>) {
        let mut backoff = Backoff::new(MIN_FETCH_INTERVAL, MAX_BACKOFF);
        let mut waiters: Vec<Waiter> = Vec::new();
        loop {
            let started = Instant::now();
            waiters.extend(std::iter::from_fn(|| requests.try_recv().ok()));
            let succeeded = self.fetch().await;
            for waiter in waiters.drain(..) {
                let _ = waiter.send(succeeded);
            }
            let delay = if succeeded {
                backoff.reset();
                REFRESH_INTERVAL
            } else {
                backoff.next_delay()
            };
            tokio::select! {
                () = sleep(delay) => {}
                Some(waiter) = requests.recv() => waiters.push(waiter),
            }
            sleep_until(started + MIN_FETCH_INTERVAL).await;
        }
    }

    /// If the fetch fails, the last keys are kept. A fetched set always replaces them, even if it is empty.
    async fn fetch(&mut self) -> bool {
        let fetched = discovery::fetch(&self.rules.issuer).await;
        let url = &self.rules.issuer.url;
        let problem = match &fetched {
            Err(error) => Some(("IssuerUnavailable", format!("{error:#}. Keys fetched earlier stay in use"))),
            Ok(set) if !set.skipped.is_empty() => Some(("IssuerKeyLeftOut", set.skipped.join("; "))),
            Ok(set) if set.key_count() == 0 => Some(("IssuerKeyLeftOut", "it publishes no signing key".into())),
            Ok(_) => None,
        };
        self.recorder
            .set_active(problem.map(|(reason, text)| Event::warning(reason, format!("OIDC issuer {url}: {text}."))));
        self.up.set(fetched.is_ok().into());
        fetched.map(|set| self.publish(set)).is_ok()
    }

    fn publish(&self, set: KeySet) {
        self.key_count.set(set.key_count() as i64);
        let issuer = TrustedIssuer { rules: self.rules.clone(), keys: set.digests() };
        let new = IssuerKeys { issuer, keys: Arc::new(set) };
        self.keys.send_if_modified(|all| {
            let is_new = all[self.index] != new;
            if is_new {
                Arc::make_mut(all)[self.index] = new;
            }
            is_new
        });
    }
}
