//! Reports the start and the end of each long-running request to the sidecar, for `spokegate streams`.
//!
//! The worker keeps the record of each start, so that a sidecar which has restarted gets them all again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use spokegate_types::stream_report::{HEARTBEAT_INTERVAL, Registration, StartedStream, StreamReport};

use crate::{
    callout::{Callout, CalloutResponse},
    digest::Digest,
};

/// No lookup has this digest.
pub(super) const CALLOUT_KEY: Digest = [0x53; 32];
/// Gathers the changes of a busy worker. It is less than the time between two ticks.
const REPORT_DELAY: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Bounds the size of a report, and the time that the worker spends on it.
const MAX_CHANGES: usize = 256;

struct Entry {
    start: StartedStream,
    /// If not, the sidecar need not learn of its end.
    was_sent: bool,
}

#[derive(Default)]
pub(super) struct OpenStreams {
    open: BTreeMap<u32, Entry>,
    changed: BTreeSet<u32>,
    /// The streams of the report that has no response yet.
    in_flight: Option<Vec<u32>>,
    worker: Option<u64>,
    sequence: u64,
    reported_at: Duration,
    /// From one report to the next, if there is a change.
    delay: Duration,
}

impl OpenStreams {
    pub fn start(&mut self, stream: u32, fields: String, now: Duration) {
        let start = StartedStream { stream, time: now.as_secs(), fields: fields.into() };
        self.open.insert(stream, Entry { start, was_sent: false });
        self.changed.insert(stream);
    }

    pub fn end(&mut self, stream: u32) {
        match self.open.remove(&stream) {
            Some(Entry { was_sent: true, .. }) => _ = self.changed.insert(stream),
            Some(_) => _ = self.changed.remove(&stream),
            None => {}
        }
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && self.changed.is_empty()
    }

    pub fn take_report(&mut self, now: Duration) -> Option<Callout> {
        let delay = if self.changed.is_empty() { HEARTBEAT_INTERVAL } else { self.delay };
        if self.is_idle() || self.in_flight.is_some() || now.abs_diff(self.reported_at) < delay {
            return None;
        }
        (self.reported_at, self.sequence) = (now, self.sequence + 1);
        let mut report = StreamReport { worker: self.worker, sequence: self.sequence, ..StreamReport::default() };
        let streams: Vec<u32> = std::iter::from_fn(|| self.changed.pop_first()).take(MAX_CHANGES).collect();
        for stream in &streams {
            match self.open.get_mut(stream) {
                Some(entry) => {
                    entry.was_sent = true;
                    report.started.push(entry.start.clone());
                }
                None => report.ended.push(*stream),
            }
        }
        let callout = Callout::streams(&report)?;
        self.in_flight = Some(streams);
        Some(callout)
    }

    pub fn on_response(&mut self, response: &CalloutResponse) {
        let Some(streams) = self.in_flight.take() else { return };
        match (response.status, serde_json::from_slice(response.body)) {
            (Some(200), Ok(Registration { worker })) if self.worker == Some(worker) => {
                self.delay = if streams.len() == MAX_CHANGES { Duration::ZERO } else { REPORT_DELAY };
            }
            (Some(200), Ok(Registration { worker })) => {
                (self.worker, self.delay) = (Some(worker), Duration::ZERO);
                self.changed = self.open.keys().copied().collect();
            }
            _ => {
                self.changed.extend(streams);
                self.delay = RETRY_DELAY;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::tests::seeded;

    #[derive(Clone, Debug)]
    enum Step {
        Start(u32),
        End(prop::sample::Index),
        Report { arrives: bool, is_answered: bool },
        RestartSidecar,
    }

    #[derive(Default)]
    struct Sidecar {
        registered: u64,
        streams: Option<BTreeSet<u32>>,
    }

    impl Sidecar {
        fn apply(&mut self, callout: &Callout) -> String {
            let report: StreamReport = serde_json::from_str(callout.body.as_deref().unwrap()).unwrap();
            match self.streams.as_mut().filter(|_| report.worker == Some(self.registered)) {
                Some(streams) => {
                    streams.extend(report.started.iter().map(|started| started.stream));
                    streams.retain(|stream| !report.ended.contains(stream));
                }
                None => (self.registered, self.streams) = (self.registered + 1, Some(BTreeSet::new())),
            }
            serde_json::to_string(&Registration { worker: self.registered }).unwrap()
        }
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            3 => prop_oneof![9 => 1..3u32, 1 => 250..300u32].prop_map(Step::Start),
            3 => any::<prop::sample::Index>().prop_map(Step::End),
            4 => any::<(bool, bool)>().prop_map(|(arrives, is_answered)| Step::Report { arrives, is_answered }),
            1 => Just(Step::RestartSidecar),
        ]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_sidecar_comes_to_know_just_the_open_streams_whatever_is_lost(steps in vec(step(), 0..30)) {
            let (mut worker, mut sidecar) = (OpenStreams::default(), Sidecar::default());
            let (mut open, mut last, mut now) = (Vec::new(), 0, Duration::ZERO);
            let calm = vec![Step::Report { arrives: true, is_answered: true }; 40];
            for step in steps.into_iter().chain(calm) {
                now += HEARTBEAT_INTERVAL;
                match step {
                    Step::Start(count) => for _ in 0..count {
                        last += 1;
                        worker.start(last, String::new(), now);
                        open.push(last);
                    },
                    Step::End(_) if open.is_empty() => {}
                    Step::End(index) => worker.end(open.remove(index.index(open.len()))),
                    Step::Report { arrives, is_answered } => {
                        let Some(callout) = worker.take_report(now) else { continue };
                        let body = arrives.then(|| sidecar.apply(&callout)).filter(|_| is_answered);
                        let status = body.is_some().then_some(200);
                        worker.on_response(&CalloutResponse { status, body: body.unwrap_or_default().as_bytes() });
                    }
                    Step::RestartSidecar => sidecar.streams = None,
                }
            }
            prop_assert_eq!(worker.is_idle(), open.is_empty());
            prop_assert_eq!(Vec::from_iter(sidecar.streams.unwrap_or_default()), open);
        }
    }
}
