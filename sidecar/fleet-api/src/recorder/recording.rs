//! One open recording: what the relay adds to it, and what its writer takes.
//!
//! Under `required`, a failure ends the session before another byte passes. Under `bestEffort` it leaves a marker.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{
    decode::{Decoder, Insertion},
    transcript::Transcript,
};

/// A part is written early once it has this much.
const PART_BYTES: usize = 1 << 20;
/// The same, while all sessions together buffer more than [`SHARED_BYTES`].
const SMALL_PART_BYTES: usize = 32 << 10;
const SHARED_BYTES: usize = 16 << 20;
/// How long a session under `bestEffort` waits for the disk, once, before it goes on without it.
pub const BEST_EFFORT_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Client,
    Server,
}

/// The session must end.
#[derive(Debug)]
pub struct Ended;

pub struct Recording {
    pub is_required: bool,
    began: Instant,
    state: Mutex<State>,
    /// The bytes of events that all sessions buffer.
    shared_bytes: Arc<AtomicUsize>,
    /// For the writer: there is a first event, a whole part, or the end.
    work: Notify,
    /// For the relay.
    progress: Notify,
}

pub struct State {
    pub transcript: Transcript,
    /// The first cause of a gap.
    pub missed: Option<String>,
    /// Why the session must end.
    pub ended: Option<String>,
    /// How long the session lasted, once it is over.
    pub duration: Option<Duration>,
    /// The session waits for room in the spool.
    pub is_paused: bool,
    decoder: Option<Decoder>,
    /// The writer has taken too long, so no one waits for it.
    is_writer_late: bool,
    /// This session's share of `shared_bytes`: its buffered events, and the part that is being written.
    counted: usize,
    in_flight: usize,
}

impl Recording {
    pub fn new(is_required: bool, decoder: Decoder, transcript: Transcript, shared_bytes: Arc<AtomicUsize>) -> Self {
        let state = State {
            transcript,
            missed: None,
            ended: None,
            duration: None,
            is_paused: false,
            decoder: Some(decoder),
            is_writer_late: false,
            counted: 0,
            in_flight: 0,
        };
        let (work, progress) = Default::default();
        Self { is_required, began: Instant::now(), state: Mutex::new(state), shared_bytes, work, progress }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records `bytes`, which may then pass.
    pub async fn add(&self, side: Side, bytes: &[u8]) -> Result<Option<Insertion>, Ended> {
        self.wait_for_room().await?;
        let state = &mut *self.state();
        let (at, was_empty) = (self.began.elapsed(), state.counted == 0);
        let Some(decoder) = &mut state.decoder else { return Ok(None) };
        let sink = &mut |channel, bytes: &[u8]| state.transcript.add(at, channel, bytes);
        let decoded = match side {
            Side::Client => decoder.client(bytes, sink).map(|()| None),
            Side::Server => decoder.server(bytes, sink),
        };
        if decoder.has_ambiguous_input() && state.missed.is_none() {
            self.mark_gap(state, "the client fragments its input, so the pod may have got only a part of it");
        }
        if let Err(error) = &decoded {
            state.decoder = None;
            match self.is_required {
                true => state.ended = Some(error.to_string()),
                false => self.mark_gap(state, &format!("{error}, so the rest is not recorded")),
            }
        }
        self.recount(state);
        if (was_empty && state.counted > 0) || self.has_whole_part(state) {
            self.work.notify_one();
        }
        if state.ended.is_some() { Err(Ended) } else { Ok(decoded.unwrap_or_default()) }
    }

    async fn wait_for_room(&self) -> Result<(), Ended> {
        let has_room = |state: &State| {
            let holds_too_much = state.in_flight >= SMALL_PART_BYTES && self.is_memory_short();
            !(state.is_paused || holds_too_much || self.has_whole_part(state))
        };
        let room = self.until(|state| {
            // Other sessions' buffers may have made this one a whole part.
            let is_done = has_room(state) || state.ended.is_some() || state.is_writer_late;
            if !is_done {
                self.work.notify_one();
            }
            is_done
        });
        match self.is_required {
            true => room.await,
            false => _ = timeout(BEST_EFFORT_WAIT, room).await,
        }
        let state = &mut *self.state();
        if !self.is_required && !has_room(state) {
            state.is_writer_late = true;
            state.transcript.cast.take();
            self.mark_gap(state, "the audit spool's disk is too slow");
        }
        if state.ended.is_some() { Err(Ended) } else { Ok(()) }
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let progress = self.progress.notified();
            if holds(&self.state()) {
                return;
            }
            progress.await;
        }
    }

    pub async fn until_ended(&self) {
        self.until(|state| state.ended.is_some()).await;
    }

    pub fn close(&self) {
        let (state, at) = (&mut *self.state(), self.began.elapsed());
        state.transcript.cast.finish(at);
        state.duration = Some(at);
        self.work.notify_one();
    }

    /// Returns when the next part is due: `interval` after its first event, when it is whole, or at the end.
    pub async fn until_part(&self, interval: Duration) {
        self.until_work(|state| state.counted > 0).await;
        let _ = timeout(interval, self.until_work(|state| self.has_whole_part(state))).await;
    }

    async fn until_work(&self, is_due: impl Fn(&State) -> bool) {
        let is_due_or_over = |state: &State| is_due(state) || state.duration.is_some();
        while !is_due_or_over(&self.state()) {
            self.work.notified().await;
        }
    }

    /// The events so far, and whether they are the last.
    pub fn take_part(&self) -> (Vec<u8>, bool) {
        self.update(|state| {
            state.is_writer_late = false;
            state.in_flight = state.transcript.cast.buffered();
            self.shared_bytes.fetch_add(state.in_flight, Ordering::Relaxed);
            (state.transcript.cast.take(), state.duration.is_some())
        })
    }

    /// The part that was taken last is out of memory.
    pub fn release_part(&self) {
        self.update(|state| self.shared_bytes.fetch_sub(std::mem::take(&mut state.in_flight), Ordering::Relaxed));
    }

    /// A part has been lost.
    pub fn fail(&self, cause: &str) {
        self.update(|state| {
            self.mark_gap(state, cause);
            if self.is_required && state.duration.is_none() {
                state.ended.get_or_insert_with(|| cause.into());
            }
        });
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state();
        let result = change(state);
        self.recount(state);
        self.progress.notify_waiters();
        result
    }

    fn mark_gap(&self, state: &mut State, cause: &str) {
        state.missed.get_or_insert_with(|| cause.into());
        state.transcript.cast.marker(self.began.elapsed(), &format!("missed: {cause}"));
        self.recount(state);
    }

    fn has_whole_part(&self, state: &State) -> bool {
        state.counted >= PART_BYTES || (state.counted >= SMALL_PART_BYTES && self.is_memory_short())
    }

    fn is_memory_short(&self) -> bool {
        self.shared_bytes.load(Ordering::Relaxed) > SHARED_BYTES
    }

    fn recount(&self, state: &mut State) {
        let before = std::mem::replace(&mut state.counted, state.transcript.cast.buffered());
        self.shared_bytes.fetch_add(state.counted.wrapping_sub(before), Ordering::Relaxed);
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let state = self.state();
        self.shared_bytes.fetch_sub(state.counted + state.in_flight, Ordering::Relaxed);
    }
}
