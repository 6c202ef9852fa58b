//! Follows one cluster for a merged watch, and resumes its watch when that ends.

use std::{convert::Infallible, sync::Arc, time::Duration};

use spokegate_types::names::ClusterName;
use tokio::{
    sync::{Semaphore, mpsc},
    time::{Instant, sleep, timeout},
};

use super::connection::{Connection, Initial, connect};
use crate::query::{
    answer::{Event, EventReader, Item},
    failure::Failure,
    limits::DEADLINE,
    list::{Lister, Source},
    outcomes::OnFailure,
    quota::Budget,
    resource_version::Position,
    response::Status,
};

/// How long a lost cluster is retried before the watch ends with a 410. An agent reconnects within 4 s.
const RESUME_WITHIN: Duration = Duration::from_secs(10);
/// The first and the longest pause between attempts: for a lost cluster, and for one that is left out.
const RESUME_BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];
const LEFT_OUT_BACKOFF: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];
/// A cluster that ends this many watches in a row within `MIN_WATCH_DURATION`, with no event, counts as lost.
const MAX_EMPTY_WATCHES: u32 = 8;
const MIN_WATCH_DURATION: Duration = Duration::from_secs(1);
const LATE_INITIAL: Initial = Initial::Objects(500);

pub enum Update {
    /// The cluster's new position, and what took it there.
    Moved(ClusterName, Position, Step),
    End(Status),
}

pub enum Step {
    Silent,
    Change(&'static str, Box<Item>),
    Bookmark { kind: String },
}

/// What the followers of one watch share.
pub struct Shared {
    pub updates: mpsc::Sender<Update>,
    pub prefetch: Budget,
    /// For those that are sending their initial events.
    pub listing: Semaphore,
}

pub struct Follower {
    pub source: Source,
    pub position: Position,
    pub shared: Arc<Shared>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Absence {
    /// The caller has been getting its events.
    Lost,
    LeftOut,
}

impl Follower {
    /// Ends only if the whole watch must.
    pub async fn run(mut self, connection: Option<Connection>) {
        // What the hub knew when the watch began is no reason not to try.
        self.source.cluster.unavailable = None;
        let Err(failure) = self.follow(connection).await;
        _ = self.shared.updates.send(Update::End(lost(&self.source.cluster.name, &failure))).await;
    }

    async fn follow(&mut self, connection: Option<Connection>) -> Result<Infallible, Failure> {
        let mut connection = match connection {
            Some(connection) => connection,
            None => self.reconnect(Absence::LeftOut).await?,
        };
        let mut empty_watches = 0;
        loop {
            let Connection { position, lister, mut events, .. } = connection;
            self.advance(position, Step::Silent).await;
            if let Some(lister) = lister {
                Box::pin(self.send_objects(lister)).await?;
            }
            let (opened, before) = (Instant::now(), self.position.clone());
            let ended = loop {
                match next_event(&mut events).await {
                    Ok(Some(Event::Change(change, item))) => {
                        self.advance(Position::At(item.object.version.clone()), Step::Change(change, item)).await;
                    }
                    Ok(Some(Event::Bookmark { kind, version })) => {
                        self.advance(Position::At(version), Step::Bookmark { kind }).await;
                    }
                    Ok(None) => break Failure::Disconnected,
                    Err(failure @ (Failure::Disconnected | Failure::Status(..) | Failure::Busy)) => break failure,
                    Err(failure) => return Err(failure),
                }
            };
            drop(events);
            empty_watches =
                if opened.elapsed() < MIN_WATCH_DURATION && self.position == before { empty_watches + 1 } else { 0 };
            if empty_watches == MAX_EMPTY_WATCHES {
                return Err(ended);
            }
            connection = self.reconnect(Absence::Lost).await?;
        }
    }

    async fn advance(&mut self, position: Position, step: Step) {
        self.position = position.clone();
        // The merger ends the followers when it ends itself.
        _ = self.shared.updates.send(Update::Moved(self.source.cluster.name.clone(), position, step)).await;
    }

    async fn send_objects(&mut self, mut lister: Lister) -> Result<(), Failure> {
        let Position::Listing { version, sent: skipped } = self.position.clone() else { return Ok(()) };
        let shared = self.shared.clone();
        let _permit = shared.listing.acquire().await;
        // An item waits for the next, so that the last one can carry the position after the list.
        let (mut count, mut held) = (0, None);
        while let Some(mut item) = lister.next().await? {
            count += 1;
            item.object.kind_from_list(lister.kind.as_deref());
            if let Some(item) = held.replace(Box::new(item)).filter(|_| count - 1 > skipped) {
                let position = Position::Listing { version: version.clone(), sent: count - 1 };
                self.advance(position, Step::Change("ADDED", item)).await;
            }
        }
        // What was skipped is known only for the same list. Without that, a newer list will do: the watch replays.
        if skipped > 0 && lister.version.as_ref() != Some(&version) {
            return Err(Failure::Expired);
        }
        let step = held.filter(|_| count > skipped).map_or(Step::Silent, |item| Step::Change("ADDED", item));
        self.advance(Position::At(version), step).await;
        Ok(())
    }

    async fn reconnect(&self, absence: Absence) -> Result<Connection, Failure> {
        let query = &self.source.query;
        let [mut pause, longest] = if absence == Absence::Lost { RESUME_BACKOFF } else { LEFT_OUT_BACKOFF };
        let must_answer = absence == Absence::Lost || query.on_failure == OnFailure::Fail;
        let mut failing_since = None;
        loop {
            sleep(pause).await;
            pause = longest.min(pause * 2);
            let asked = Instant::now();
            let connecting = Box::pin(connect(&self.source, &self.position, LATE_INITIAL, &self.shared.prefetch));
            match query.in_time(connecting).await {
                // The cluster may have failed during the caller's list too, after the page that gave this position.
                Ok(_) if absence == Absence::LeftOut && self.position != Position::Absent => {
                    return Err(Failure::Expired);
                }
                Ok(connection) => return Ok(connection),
                Err(Failure::Expired) if self.position != Position::Absent => return Err(Failure::Expired),
                Err(failure) if failure.hides_objects() => {
                    if must_answer && failing_since.get_or_insert(asked).elapsed() >= RESUME_WITHIN {
                        return Err(failure);
                    }
                }
                Err(failure) if absence == Absence::Lost => return Err(failure),
                Err(_) => failing_since = None,
            }
        }
    }
}

/// A watch may be idle for any time, but not in the middle of an event.
async fn next_event(events: &mut EventReader) -> Result<Option<Event>, Failure> {
    events.ready().await?;
    timeout(DEADLINE, events.next()).await.unwrap_or(Err(Failure::TimedOut))
}

pub fn lost(cluster: &ClusterName, failure: &Failure) -> Status {
    Status::expired(format!("the watch has lost {cluster} ({failure}): list again"))
}
