//! The open streams of this replica's Envoy. Those of a worker that has died are dropped when its lease runs out.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant, SystemTime},
};

use spokegate_api::{
    streams::{OpenStream, StreamList, StreamSelector},
    timestamp::rfc3339,
};
use spokegate_types::stream_report::{HEARTBEAT_INTERVAL, Registration, StartedStream, StreamReport};

/// It outlasts a report that times out, and the next.
const LEASE: Duration = HEARTBEAT_INTERVAL.saturating_mul(5);
/// By then each worker has told a new sidecar of the streams that it has open.
const RESYNC_TIME: Duration = HEARTBEAT_INTERVAL.saturating_add(Duration::from_secs(1));
/// Bounds one replica's answer: about 10,000 streams.
const MAX_ANSWER_BYTES: usize = 4 << 20;

struct Worker {
    sequence: u64,
    reported_at: Instant,
    /// Unparsed, since nearly all end without ever being listed.
    streams: BTreeMap<u32, StartedStream>,
}

pub struct StreamTable {
    replica: String,
    started_at: Instant,
    workers: HashMap<u64, Worker>,
}

impl StreamTable {
    pub fn new(replica: String, now: Instant) -> Self {
        Self { replica, started_at: now, workers: HashMap::new() }
    }

    pub fn apply(&mut self, report: StreamReport, now: Instant) -> Registration {
        self.expire(now);
        let Some((id, worker)) = report.worker.and_then(|id| Some((id, self.workers.get_mut(&id)?))) else {
            let id = rand::random();
            self.workers.insert(id, Worker { sequence: report.sequence, reported_at: now, streams: BTreeMap::new() });
            return Registration { worker: id };
        };
        if report.sequence > worker.sequence {
            (worker.sequence, worker.reported_at) = (report.sequence, now);
            worker.streams.extend(report.started.into_iter().map(|started| (started.stream, started)));
            report.ended.iter().for_each(|stream| drop(worker.streams.remove(stream)));
        }
        Registration { worker: id }
    }

    pub fn list(&mut self, selector: &StreamSelector, now: Instant) -> StreamList {
        self.expire(now);
        let (mut list, mut bytes, replica) = (StreamList::default(), 0, &self.replica);
        if now.duration_since(self.started_at) < RESYNC_TIME {
            list.incomplete.push(format!("the replica {replica} has just started; try again"));
        }
        // Most callers ask for their own, and few of the others need to be parsed.
        let user = selector.user.as_deref().unwrap_or_default();
        let may_match = |started: &&StartedStream| started.fields.contains(user) || started.fields.contains('\\');
        for started in self.workers.values().flat_map(|worker| worker.streams.values()).filter(may_match) {
            let Some(stream) = self.describe(started).filter(|stream| selector.matches(stream)) else { continue };
            bytes += started.fields.len() + replica.len() + stream.time.len();
            if bytes > MAX_ANSWER_BYTES {
                list.incomplete.push(format!("the replica {replica} has too many to list; give --user or --cluster"));
                break;
            }
            list.streams.push(stream);
        }
        list
    }

    fn expire(&mut self, now: Instant) {
        self.workers.retain(|_, worker| now.duration_since(worker.reported_at) < LEASE);
    }

    fn describe(&self, started: &StartedStream) -> Option<OpenStream> {
        let record: OpenStream = serde_json::from_str(&format!("{{{}}}", started.fields.trim_end_matches(','))).ok()?;
        let time = rfc3339(SystemTime::UNIX_EPOCH + Duration::from_secs(started.time));
        Some(OpenStream { time, replica: self.replica.clone(), ..record })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(worker: u64, sequence: u64, started: &[(u32, &str)], ended: &[u32]) -> StreamReport {
        let start = |&(stream, user): &(u32, &str)| {
            let fields = format!("\"user\":\"{user}\",\"command\":[\"sh\"],").into();
            StartedStream { stream, time: 0, fields }
        };
        StreamReport {
            worker: Some(worker),
            sequence,
            started: started.iter().map(start).collect(),
            ended: ended.into(),
        }
    }

    fn users(table: &mut StreamTable, now: Instant) -> Vec<String> {
        table.list(&StreamSelector::default(), now).streams.into_iter().map(|stream| stream.user).collect()
    }

    #[test]
    fn a_stream_is_listed_from_its_start_to_its_end_or_to_the_death_of_its_worker() {
        let now = Instant::now();
        let mut table = StreamTable::new("hub-0".into(), now);
        let worker = table.apply(report(7, 1, &[(1, "unregistered")], &[]), now).worker;
        assert!(users(&mut table, now).is_empty());
        table.apply(report(worker, 2, &[(1, "alice"), (2, "bob")], &[]), now);
        table.apply(report(worker, 4, &[], &[1, 3]), now);
        table.apply(report(worker, 3, &[(3, "late")], &[]), now);
        assert_eq!(table.apply(report(worker, 5, &[], &[]), now + LEASE / 2).worker, worker);
        assert_eq!(users(&mut table, now + LEASE), ["bob"]);
        assert!(users(&mut table, now + LEASE * 2).is_empty());
        assert_ne!(table.apply(report(worker, 6, &[], &[]), now + LEASE * 2).worker, worker);
    }

    #[test]
    fn a_list_says_when_it_may_be_incomplete() {
        let now = Instant::now();
        let mut table = StreamTable::new("hub-0".into(), now);
        let (all, later) = (StreamSelector::default(), now + RESYNC_TIME);
        assert!(table.list(&all, now).incomplete[0].contains("hub-0 has just started"));
        assert!(table.list(&all, later).incomplete.is_empty());

        let (worker, long) = (table.apply(StreamReport::default(), now).worker, "a".repeat(1024));
        let many: Vec<_> = (0..5000).map(|stream| (stream, long.as_str())).chain([(5000, "bob")]).collect();
        table.apply(report(worker, 1, &many, &[]), now);
        assert!(table.list(&all, later).incomplete[0].contains("too many"));
        let list = table.list(&StreamSelector { user: Some("bob".into()), clusters: None }, later);
        assert_eq!((list.streams.len(), list.incomplete.len()), (1, 0));
    }
}
