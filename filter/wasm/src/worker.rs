//! What all contexts of one VM share: the engine, and the timer that drives it.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use proxy_wasm::{
    hostcalls,
    types::{Action, MapType},
};
use spokegate_policy::{
    config::FilterConfig,
    engine::{Engine, Verdict},
};

use crate::{counters::Counters, host};

thread_local! {
    static WORKER: OnceCell<Rc<Worker>> = const { OnceCell::new() };
}

pub struct Worker {
    pub engine: RefCell<Engine>,
    /// On an agent, which has no audit log: why streams were ended, until their contexts are dropped.
    pub unlogged_endings: RefCell<BTreeMap<u32, Rc<str>>>,
    counters: Counters,
    /// The root contexts that Envoy keeps, from the oldest to the newest.
    roots: RefCell<Vec<u32>>,
    /// The root context whose timer was set last, and its period.
    timer: Cell<(u32, Option<Duration>)>,
}

impl Worker {
    pub fn configure(root: u32, config: FilterConfig) -> Rc<Self> {
        let worker = WORKER.with(|cell| match cell.get() {
            Some(worker) => {
                worker.engine.borrow_mut().configure(config);
                worker.clone()
            }
            None => {
                let (engine, counters) = (RefCell::new(Engine::new(config)), Counters::define());
                let worker = Self {
                    engine,
                    unlogged_endings: RefCell::default(),
                    counters,
                    roots: RefCell::default(),
                    timer: Cell::default(),
                };
                cell.get_or_init(|| Rc::new(worker)).clone()
            }
        });
        worker.roots.borrow_mut().push(root);
        worker.schedule_tick(root);
        worker
    }

    pub fn is_newest(&self, root: u32) -> bool {
        self.roots.borrow().last() == Some(&root)
    }

    pub fn forget_root(&self, root: u32) {
        self.roots.borrow_mut().retain(|other| *other != root);
        self.schedule_tick(root);
    }

    /// The SDK ties a callout to the context that is running, so the newest root must be made to run.
    /// `current` is the context that runs now.
    pub fn schedule_tick(&self, current: u32) {
        let Some(&root) = self.roots.borrow().last() else { return };
        let period = self.engine.borrow().tick_period();
        // To set the same period again would put the tick off, for ever under load.
        if self.timer.replace((root, period)) != (root, period) {
            host::as_context(root, current, || _ = hostcalls::set_tick_period(period.unwrap_or_default()));
        }
    }

    pub fn carry_out(&self, verdict: Verdict) -> Action {
        self.counters.count(&verdict);
        if let Some(members) = &verdict.audit {
            // Envoy writes the line whether or not it has our part.
            let _ = hostcalls::set_property(vec!["audit"], Some(members.as_bytes()));
        }
        host::carry_out(MapType::HttpRequestHeaders, verdict.outcome)
    }
}
