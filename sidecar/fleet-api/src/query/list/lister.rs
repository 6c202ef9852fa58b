//! The whole list of one cluster, item by item, over as many requests as it takes.

use std::{collections::VecDeque, time::Duration, vec};

use tokio::time::{Instant, timeout};

use super::chunk::{Chunk, Need, Source, Start, TOO_MANY_OBJECTS};
use crate::query::{
    answer::{Head, Item, ListReader},
    failure::Failure,
    quota::{Budget, Reservation},
};

const PREFETCH_LIMIT: usize = 500;
/// Large, to save round trips, but read by a slow caller within the minute that the API server gives a request.
const STREAM_LIMIT: usize = 2_000;
/// How long one cluster may make a list wait in all, if each of its objects comes within the deadline.
const TOTAL_WAIT: Duration = Duration::from_secs(600);

pub struct Lister {
    source: Source,
    origin: Start,
    buffered: VecDeque<(vec::IntoIter<Item>, Reservation)>,
    /// The open request, and where it began.
    reading: Option<(ListReader, Start)>,
    next: Option<Start>,
    has_begun: bool,
    objects: u64,
    requests: u64,
    remaining_bytes: u64,
    waited: Duration,
    /// Those of the first answer that the items are from.
    pub kind: Option<String>,
    pub version: Option<String>,
}

impl Lister {
    /// `first` is an earlier answer to a request from `origin`.
    pub fn new(source: Source, origin: Start, first: Option<Chunk>) -> Self {
        let mut lister = Self {
            remaining_bytes: source.query.limits.cluster_bytes,
            source,
            next: Some(origin.clone()),
            origin,
            buffered: VecDeque::new(),
            reading: None,
            has_begun: false,
            objects: 0,
            requests: 0,
            waited: Duration::ZERO,
            kind: None,
            version: None,
        };
        if let Some(first) = first {
            lister.keep(first);
        }
        lister
    }

    fn keep(&mut self, chunk: Chunk) {
        if let Some(items) = chunk.items {
            self.note(&chunk.head);
            self.buffered.push_back((items.into_iter(), chunk.memory));
            self.next = chunk.next;
        }
    }

    fn note(&mut self, head: &Head) {
        self.kind = self.kind.take().or_else(|| head.kind.clone());
        self.version = self.version.take().or_else(|| head.version.clone());
    }

    /// Reads ahead while another cluster's objects are being sent.
    pub async fn prefetch(&mut self, budget: &Budget) -> Result<(), Failure> {
        let Some(start) = &self.next else { return Ok(()) };
        match self.source.query.in_time(self.source.fetch(start, PREFETCH_LIMIT, budget, Need::Nothing)).await {
            Ok(chunk) => self.keep(chunk),
            Err(Failure::Expired) => {}
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<Item>, Failure> {
        let asked = Instant::now();
        let item = self.read().await?;
        self.waited += asked.elapsed();
        self.objects += u64::from(item.is_some());
        if self.objects > self.source.query.limits.cluster_objects {
            return Err(TOO_MANY_OBJECTS);
        }
        if self.waited > TOTAL_WAIT { Err(Failure::TimedOut) } else { Ok(item) }
    }

    async fn read(&mut self) -> Result<Option<Item>, Failure> {
        if !std::mem::replace(&mut self.has_begun, true) {
            // The token may have expired while this cluster waited for its turn. So far it can still start over.
            match self.open().await {
                Err(Failure::Expired) if !self.buffered.is_empty() => {
                    self.buffered.clear();
                    (self.next, self.version) = (Some(self.origin.clone()), None);
                }
                result => result?,
            }
        }
        while let Some((items, _)) = self.buffered.front_mut() {
            match items.next() {
                Some(item) => return Ok(Some(item)),
                None => drop(self.buffered.pop_front()),
            }
        }
        let deadline = self.source.query.deadline;
        timeout(deadline, self.read_from_cluster()).await.unwrap_or(Err(Failure::TimedOut))
    }

    async fn read_from_cluster(&mut self) -> Result<Option<Item>, Failure> {
        loop {
            if self.reading.is_none() {
                self.open().await?;
            }
            let Some((reader, start)) = &mut self.reading else { return Ok(None) };
            while let Some(item) = reader.next().await? {
                if start.includes(&item) {
                    if self.kind.is_none() {
                        self.kind.clone_from(&reader.head.kind);
                    }
                    return Ok(Some(item));
                }
            }
            (self.next, self.remaining_bytes) = (start.next(&reader.head)?, reader.remaining_bytes());
            let head = std::mem::take(&mut reader.head);
            self.note(&head);
            self.reading = None;
        }
    }

    async fn open(&mut self) -> Result<(), Failure> {
        let Some(start) = self.next.take() else { return Ok(()) };
        self.requests += 1;
        // An endless list of nearly empty pages ends too.
        if self.requests > self.source.query.limits.cluster_objects.div_ceil(100) {
            return Err(TOO_MANY_OBJECTS);
        }
        let reader = self.source.query.in_time(self.source.open(&start, STREAM_LIMIT, self.remaining_bytes)).await?;
        self.reading = Some((reader, start));
        Ok(())
    }
}
