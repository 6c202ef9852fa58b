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
use spokegate_policy::engine::{Decision, Engine};
use spokegate_types::config::FilterConfig;

use crate::{counters::Counters, host, shared_data::EnvoySharedData};

thread_local! {
    static WORKER: OnceCell<Rc<Worker>> = const { OnceCell::new() };
}

pub struct Worker {
    pub engine: RefCell<Engine>,
    /// On an agent, which has no audit log: why streams were ended, until their contexts are dropped.
    pub end_reasons: RefCell<BTreeMap<u32, Rc<str>>>,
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
                let engine = RefCell::new(Engine::sharing(config, Box::new(EnvoySharedData)));
                let worker = Self {
                    engine,
                    end_reasons: RefCell::default(),
                    counters: Counters::define(),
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

    pub fn remove_root(&self, root: u32) {
        self.roots.borrow_mut().retain(|other| *other != root);
        self.schedule_tick(root);
    }

    /// The SDK ties a callout to the running context, so the tick goes to the newest root. `current` is running now.
    pub fn schedule_tick(&self, current: u32) {
        let Some(&root) = self.roots.borrow().last() else { return };
        let period = self.engine.borrow().tick_period();
        // Setting the same period again restarts the timer, which under load would then never fire.
        if self.timer.replace((root, period)) != (root, period) {
            host::with_context(root, current, || _ = hostcalls::set_tick_period(period.unwrap_or_default()));
        }
    }

    pub fn apply(&self, decision: Decision) -> Action {
        self.counters.count(&decision);
        if let Some(json_fields) = &decision.audit {
            host::set_audit_fields(json_fields);
        }
        if decision.is_unspooled {
            host::set_unspooled();
        }
        host::apply(MapType::HttpRequestHeaders, decision.outcome)
    }
}
