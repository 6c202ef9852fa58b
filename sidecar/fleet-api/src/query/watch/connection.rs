//! Opens the watch of one cluster, at the caller's position in it.
//!
//! The API server's own initial events come in no order of resourceVersion, so none of them could be resumed from.
//! The initial events here come from a list, and the position within that list is part of the merged version.

use crate::query::{
    answer::EventReader,
    failure::Failure,
    list::{Lister, Need, Source, Start},
    quota::Budget,
    request::Verb,
    resource_version::Position,
};

/// What a cluster that the caller has no position in begins with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Initial {
    /// Its objects, of which this many are asked for at first.
    Objects(usize),
    Nothing,
}

pub struct Connection {
    pub position: Position,
    /// The objects to send before `events`, if the position is `Listing`.
    pub lister: Option<Lister>,
    /// That of its list, if it was asked for one.
    pub list_kind: Option<String>,
    pub events: EventReader,
}

pub async fn connect(
    source: &Source,
    position: &Position,
    initial: Initial,
    budget: &Budget,
) -> Result<Connection, Failure> {
    let (version, sent, first) = match position {
        Position::At(version) => (version.clone(), None, None),
        Position::Listing { version, sent } => (version.clone(), Some(*sent), None),
        Position::Absent => {
            let limit = if let Initial::Objects(limit) = initial { limit } else { 1 };
            let chunk = source.fetch(&Start::Latest, limit, budget, Need::KindAndVersion).await?;
            let has_objects = initial != Initial::Nothing && (chunk.count > 0 || chunk.next.is_some());
            (chunk.head.version.clone().unwrap_or_default(), has_objects.then_some(0), Some(chunk))
        }
    };
    let parameters = [("resourceVersion", version.as_str()), ("allowWatchBookmarks", "true")];
    let request = source.read.request(&source.cluster.name, Verb::Watch, &parameters)?;
    let body = match source.query.send(&source.cluster, request).await {
        // The caller holds objects that a new list would not give it.
        Err(Failure::NotFound(_)) if first.is_none() => return Err(Failure::Expired),
        Err(Failure::Forbidden(_)) if first.is_none() && forbids_list(source).await => return Err(Failure::Expired),
        sent => sent?,
    };
    let list_kind = first.as_ref().and_then(|chunk| chunk.head.kind.clone());
    let lister = sent.map(|_| Lister::new(source.clone(), Start::at(&version), first));
    let position = match sent {
        Some(sent) => Position::Listing { version, sent },
        None => Position::At(version),
    };
    let events = EventReader::new(body, source.labeller(), source.query.quota.buffer_for(&source.cluster.name));
    Ok(Connection { position, lister, list_kind, events })
}

/// If only the watch is forbidden, a 410 would have an informer list and fail again, for ever.
async fn forbids_list(source: &Source) -> bool {
    matches!(source.open(&Start::Latest, 1, 0).await, Err(Failure::Forbidden(_)))
}
