//! The hub's network filter, which pauses the reads of HTTP/2 connections during a flood. It runs in the VM of the HTTP
//! filter, which counts the requests, and has a root context of its own.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use proxy_wasm::{
    hostcalls,
    traits::{Context, StreamContext},
    types::Action,
};
use spokegate_policy::read_scheduler::ReadScheduler;

use crate::host;

/// The configuration that gives a root context this role. See `envoy/hub/connections.yaml`.
pub const CONFIGURATION: &[u8] = b"connections";

thread_local! {
    static SCHEDULER: RefCell<ReadScheduler> = RefCell::default();
    /// The root context, and whether its timer runs. The agent has none.
    static ROOT: Cell<Option<(u32, bool)>> = const { Cell::new(None) };
}

pub fn configure(root: u32) {
    ROOT.set(Some((root, false)));
}

/// `current` is the effective context.
fn with_scheduler<T>(current: u32, change: impl FnOnce(&mut ReadScheduler) -> T) -> T {
    let (outcome, needs_tick) = SCHEDULER.with_borrow_mut(|scheduler| (change(scheduler), scheduler.needs_tick()));
    if let Some((root, _)) = ROOT.get().filter(|(_, ticks)| *ticks != needs_tick) {
        ROOT.set(Some((root, needs_tick)));
        host::with_context(root, current, || _ = hostcalls::set_tick_period(Duration::from_millis(needs_tick.into())));
    }
    outcome
}

pub fn request_started(stream: u32) {
    with_scheduler(stream, ReadScheduler::request_started);
}

pub fn tick(root: u32) {
    for connection in with_scheduler(root, ReadScheduler::tick) {
        host::with_context(connection, root, || _ = hostcalls::resume_downstream());
    }
}

pub struct Connection {
    pub id: u32,
}

impl Context for Connection {}

impl StreamContext for Connection {
    fn on_downstream_data(&mut self, size: usize, _: bool) -> Action {
        let may_read = with_scheduler(self.id, |scheduler| scheduler.may_read(self.id, size));
        if may_read { Action::Continue } else { Action::Pause }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        SCHEDULER.with_borrow_mut(|scheduler| scheduler.remove(self.id));
    }
}
