//! Keeps one reflector's cache current: lists, watches, and goes on watching while it lists again.

use std::{collections::BTreeMap, fmt::Debug, future::pending, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{Resource, ResourceExt, api::WatchEvent};
use serde::de::DeserializeOwned;
use spokegate_api::Listed;
use tokio::time::{sleep, sleep_until};

use super::{
    position::Position,
    source::{Source, SourceError, Watch},
    watch_backoff::WatchBackoff,
    writer::Writer,
};
use crate::resync::{Health, Registration};

/// A watch works once it has been open this long. By then it has delivered what was missed, or its error.
const SETTLE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Required,
    /// The API server may refuse it.
    Optional,
    /// Optional, and empty while its CRD is missing.
    OptionalCrd,
}

pub struct ListWatch<K, V, P> {
    pub source: Source<K>,
    pub project: P,
    pub writer: Writer<V>,
    pub registration: Registration,
    pub need: Need,
    pub max_backoff: Duration,
}

impl<K, V, P> ListWatch<K, V, P>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    V: PartialEq,
    P: Fn(K) -> Option<V>,
{
    pub async fn run(self) {
        let (mut rounds, mut position, mut backoff) = (self.registration.rounds(), Position::default(), self.backoff());
        loop {
            let round = *rounds.borrow_and_update();
            tokio::select! {
                () = self.list_and_watch(round, &mut position, &mut backoff) => {}
                _ = rounds.changed() => {}
                () = self.writer.sender.closed() => return,
            }
        }
    }

    /// Returns when another list is needed.
    async fn list_and_watch(&self, round: u64, position: &mut Position, backoff: &mut WatchBackoff) {
        position.begin_list();
        let watch_meanwhile = async {
            self.watch(position, backoff).await;
            pending().await
        };
        let (mut listed, version) = tokio::select! {
            list = self.list(round) => list,
            never = watch_meanwhile => never,
        };
        for key in position.end_list(version) {
            match self.writer.cached(&key) {
                Some(newer) => listed.insert(key, newer),
                None => listed.remove(&key),
            };
        }
        self.writer.replace_all(listed);
        self.registration.set_listed(round);
        self.watch(position, backoff).await;
    }

    /// Retries until it succeeds. Readers keep the old objects until then.
    async fn list(&self, round: u64) -> (BTreeMap<String, Arc<V>>, String) {
        let mut backoff = self.backoff();
        loop {
            let mut listed = BTreeMap::new();
            let add = |object: K| {
                let key = self.writer.key(&object);
                if let Some(value) = (self.project)(object).map(|value| self.writer.reuse_cached(&key, value)) {
                    listed.insert(key, value);
                }
            };
            let error = match self.source.list(add).await {
                Ok(version) => return (listed, version),
                Err(error) => error,
            };
            let is_missing_crd = self.need == Need::OptionalCrd && error.is_not_found();
            if is_missing_crd {
                self.writer.replace_all(BTreeMap::new());
            } else {
                self.writer.fail(error.to_string());
            }
            if self.tolerates(&error) {
                self.registration.set_health(if is_missing_crd { Health::Current } else { Health::Refused });
                self.registration.set_listed(round);
            }
            backoff.wait((!is_missing_crd).then(|| error.to_string())).await;
        }
    }

    /// Returns once there is no version to resume from.
    async fn watch(&self, position: &mut Position, backoff: &mut WatchBackoff) {
        let mut reconnects = self.registration.reconnects();
        self.registration.interrupt();
        while let Some(version) = position.version.clone() {
            let result = tokio::select! {
                result = self.watch_once(&version, position, backoff) => result,
                _ = reconnects.changed() => Ok(()),
            };
            self.registration.interrupt();
            let Err(error) = result else { continue };
            if self.tolerates(&error) {
                self.registration.set_health(Health::Refused);
            }
            position.version.take_if(|_| error.needs_list());
            tokio::select! {
                () = backoff.wait(Some(error.to_string())) => {}
                _ = reconnects.changed() => {}
            }
        }
    }

    async fn watch_once(
        &self,
        version: &str,
        position: &mut Position,
        backoff: &mut WatchBackoff,
    ) -> Result<(), SourceError> {
        let Watch { mut events, deadline } = self.source.watch(version).await?;
        let (mut settled, mut expired, mut is_settled) = (pin!(sleep(SETTLE_TIME)), pin!(sleep_until(deadline)), false);
        loop {
            tokio::select! {
                event = events.next() => match event {
                    Some(event) => self.apply(event?, position)?,
                    None => return if is_settled { Ok(()) } else { Err(SourceError::Closed) },
                },
                () = &mut settled, if !is_settled => {
                    is_settled = true;
                    backoff.reset();
                    self.registration.set_health(Health::Current);
                }
                () = &mut expired => return Err(SourceError::Timeout),
            }
        }
    }

    fn apply(&self, event: WatchEvent<Listed<K>>, position: &mut Position) -> Result<(), SourceError> {
        let (Listed(object), exists) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
            WatchEvent::Deleted(object) => (object, false),
            WatchEvent::Bookmark(bookmark) => {
                position.version = Some(bookmark.metadata.resource_version);
                return Ok(());
            }
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        let key = self.writer.key(&object);
        position.advance(&key, object.resource_version().unwrap_or_default());
        self.writer.set(key, exists.then_some(object).and_then(&self.project));
        Ok(())
    }

    fn tolerates(&self, error: &SourceError) -> bool {
        self.need != Need::Required && error.is_refusal()
    }

    fn backoff(&self) -> WatchBackoff {
        WatchBackoff::new(self.source.api.resource_url(), self.max_backoff)
    }
}
