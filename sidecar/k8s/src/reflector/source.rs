//! A reflector's list and watch requests.
//!
//! `kube`'s watcher does not say when a watch has opened, and cannot list while it watches.

use std::{
    fmt::Debug,
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Resource,
    api::{ListParams, ObjectList, WatchEvent, WatchParams},
    core::Request,
};
use serde::de::DeserializeOwned;
use spokegate_api::Listed;
use tokio::time::{Instant, sleep, timeout};

use crate::connection_pool::{Connection, HEDGE_DELAY};

/// As in client-go.
const PAGE_SIZE: u32 = 500;
/// Longer than the API server's own timeout. A response body that stalls has no other.
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);
/// The API server ends each watch after this long, which bounds how long a single dead connection goes unnoticed.
const WATCH_SECONDS: u64 = 30;
const MIN_WATCH_SECONDS: u64 = 5;
/// A watch that the API server has not ended this long after it should have is dead.
const WATCH_MARGIN: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("{message}")]
    Status { code: u16, message: String },
    #[error("the API server does not answer")]
    Timeout,
    #[error("the watch was closed as soon as it had opened")]
    Closed,
    #[error(transparent)]
    Client(Box<kube::Error>),
}

impl From<kube::Error> for SourceError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status { code: status.code, message: status.message },
            other => Self::Client(Box::new(other)),
        }
    }
}

impl SourceError {
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Status { code: 400 | 403 | 404, .. })
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Status { code: 404, .. })
    }

    /// Whether a watch from the same version would fail again.
    pub fn needs_list(&self) -> bool {
        match self {
            Self::Client(error) => matches!(**error, kube::Error::SerdeError(_)),
            other => matches!(other, Self::Status { code: 404 | 410, .. }),
        }
    }
}

pub struct Source<K> {
    pub api: Api<K>,
    /// Only its selectors are set.
    pub selectors: ListParams,
}

pub struct Watch<K> {
    pub events: BoxStream<'static, kube::Result<WatchEvent<Listed<K>>>>,
    pub deadline: Instant,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Source<K> {
    /// Passes each object to `add`, and returns the list's resource version.
    pub async fn list(&self, mut add: impl FnMut(K)) -> Result<String, SourceError> {
        let (client, mut params) = (self.api.clone().into_client(), self.selectors.clone().limit(PAGE_SIZE));
        loop {
            let request = Request::new(self.api.resource_url()).list(&params).map_err(kube::Error::BuildRequest)?;
            let page = client.request::<ObjectList<Listed<K>>>(request);
            let page = timeout(PAGE_TIMEOUT, page).await.or(Err(SourceError::Timeout))??;
            page.items.into_iter().for_each(|Listed(object)| add(object));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    pub async fn watch(&self, version: &str) -> Result<Watch<K>, SourceError> {
        let hedge = async {
            sleep(HEDGE_DELAY).await;
            self.open(version, Connection::New).await
        };
        tokio::select! {
            opened = self.open(version, Connection::Pooled) => opened,
            opened = hedge => opened,
        }
    }

    async fn open(&self, version: &str, connection: Connection) -> Result<Watch<K>, SourceError> {
        let seconds = watch_seconds(SystemTime::now());
        let ListParams { label_selector, field_selector, .. } = self.selectors.clone();
        let params =
            WatchParams { label_selector, field_selector, timeout: Some(seconds as u32), ..WatchParams::default() };
        let request = Request::new(self.api.resource_url()).watch(&params, version);
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        request.extensions_mut().insert(connection);
        let client = self.api.clone().into_client();
        let events = client.request_events::<Listed<K>>(request).await?.boxed();
        Ok(Watch { events, deadline: Instant::now() + Duration::from_secs(seconds) + WATCH_MARGIN })
    }
}

/// A watch is authorized only when it opens. All replicas renew theirs at the same time by the clock, so that they lose
/// a withdrawn permission together, and none stops serving for being behind the others.
pub(super) fn watch_seconds(now: SystemTime) -> u64 {
    let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    (now + MIN_WATCH_SECONDS).next_multiple_of(WATCH_SECONDS) - now
}
