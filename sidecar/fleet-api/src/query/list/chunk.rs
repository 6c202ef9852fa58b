//! One list request to one cluster.

use std::sync::Arc;

use crate::{
    clusters::Cluster,
    query::{
        answer::{Head, Item, Labeller, ListReader},
        failure::Failure,
        fan_out::Query,
        quota::{Budget, Reservation},
        request::{Read, Verb},
    },
};

pub const TOO_MANY_OBJECTS: Failure = Failure::TooLarge("the list has more than 1,000,000 objects, or never ends");

/// Where the list of one cluster begins or goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    Latest,
    /// At this resourceVersion, if the cluster still has it.
    Exact(String),
    /// The cluster's own token.
    Continue(String),
    /// With the objects whose `<namespace>/<name>` is greater, for an API that does not page.
    After(String),
}

impl Start {
    pub fn at(version: &str) -> Self {
        if version.is_empty() { Self::Latest } else { Self::Exact(version.into()) }
    }

    pub fn includes(&self, item: &Item) -> bool {
        !matches!(self, Self::After(key) if item.object.key <= *key)
    }

    /// Where the list goes on after the answer to this request.
    pub fn next(&self, head: &Head) -> Result<Option<Self>, Failure> {
        match (self, &head.continue_token) {
            (Self::After(_), Some(_)) => Err(Failure::Malformed("it pages without a limit")),
            (Self::Continue(sent), Some(token)) if sent == token => Err(Failure::Malformed("a continue token repeats")),
            (_, token) => Ok(token.clone().map(Self::Continue)),
        }
    }
}

/// What must be read of an answer whose items there is no room for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// In a CRD's list they come after the items.
    KindAndVersion,
}

pub struct Chunk {
    pub head: Head,
    /// `None` if there was no room for them, so that the cluster must be asked again.
    pub items: Option<Vec<Item>>,
    /// How many were seen.
    pub count: usize,
    pub next: Option<Start>,
    pub memory: Reservation,
}

/// One read on one cluster.
#[derive(Clone)]
pub struct Source {
    pub query: Arc<Query>,
    pub read: Arc<Read>,
    pub cluster: Cluster,
}

impl Source {
    pub fn new(query: &Arc<Query>, read: &Arc<Read>, cluster: &Cluster) -> Self {
        Self { query: query.clone(), read: read.clone(), cluster: cluster.clone() }
    }

    pub fn labeller(&self) -> Labeller {
        Labeller { read: self.read.clone(), cluster: self.cluster.name.clone() }
    }

    pub async fn open(&self, start: &Start, limit: usize, max_bytes: u64) -> Result<ListReader, Failure> {
        let limit = limit.to_string();
        let limit = ("limit", limit.as_str());
        let parameters = match start {
            Start::Latest => vec![limit],
            Start::Exact(version) => vec![limit, ("resourceVersion", version), ("resourceVersionMatch", "Exact")],
            Start::Continue(token) => vec![limit, ("continue", token)],
            Start::After(_) => vec![],
        };
        let mut sent =
            self.query.send(&self.cluster, self.read.request(&self.cluster.name, Verb::List, &parameters)?).await;
        let is_refused = |failure: &Failure| match failure {
            Failure::Status(code, _) => matches!(code.as_u16(), 400 | 422),
            failure => *failure == Failure::Expired,
        };
        if matches!(start, Start::Exact(_)) && sent.as_ref().is_err_and(is_refused) {
            // A newer list has each object once too, and a watch from the older version converges or expires.
            sent = self.query.send(&self.cluster, self.read.request(&self.cluster.name, Verb::List, &[limit])?).await;
        }
        Ok(ListReader::new(sent?, self.labeller(), self.query.quota.buffer_for(&self.cluster.name), max_bytes))
    }

    /// Asks for `limit` objects, and keeps them if `budget` has room for all.
    pub async fn fetch(&self, start: &Start, limit: usize, budget: &Budget, need: Need) -> Result<Chunk, Failure> {
        let limits = &self.query.limits;
        let mut reader = self.open(start, limit, limits.cluster_bytes).await?;
        let budget = budget.at_most(limits.page_bytes);
        let (mut items, mut count, mut memory) = (Some(Vec::new()), 0, budget.empty());
        while let Some(item) = reader.next().await? {
            count += 1;
            if count as u64 > limits.cluster_objects {
                return Err(TOO_MANY_OBJECTS);
            }
            match &mut items {
                Some(_) if !start.includes(&item) => {}
                Some(kept) if memory.grow(item.size()).is_ok() => kept.push(item),
                _ => (items, memory) = (None, budget.empty()),
            }
            if items.is_none() && (need == Need::Nothing || reader.head.kind.is_some() && reader.head.version.is_some())
            {
                break;
            }
        }
        Ok(Chunk { next: start.next(&reader.head)?, head: reader.head, items, count, memory })
    }
}
