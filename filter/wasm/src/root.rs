//! The root context: one for each configuration on each worker. It makes every callout, because one
//! that a request starts dies with that request, and others may be waiting for it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use proxy_wasm::{
    hostcalls,
    traits::{Context, HttpContext, RootContext},
    types::{Action, ContextType, LogLevel, MapType},
};
use spokegate_policy::{
    callout::{Reply, TIMEOUT},
    engine::{Engine, Memory, Verdict},
    question::Key,
};

use crate::{counters::Counters, host, stream::Stream};

thread_local! {
    static MEMORY: RefCell<Memory> = RefCell::default();
}

/// What a root context shares with its streams.
pub struct Worker {
    pub engine: RefCell<Engine>,
    counters: Counters,
    tick_is_due: Cell<bool>,
}

impl Worker {
    /// The SDK ties a callout to the context that is running, so the root must be made to run.
    pub fn wake_root_for_callouts(&self) {
        // To set the period again would put the tick off, for ever under load.
        if self.engine.borrow().has_callouts() && !self.tick_is_due.get() {
            self.tick_is_due.set(hostcalls::set_tick_period(Duration::from_millis(1)).is_ok());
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

pub struct Root {
    id: u32,
    worker: Option<Rc<Worker>>,
    callouts: BTreeMap<u32, Key>,
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, worker: None, callouts: BTreeMap::new() }
    }

    fn start_callouts(&mut self, worker: &Worker) {
        while worker.engine.borrow().has_callouts() {
            let callouts = worker.engine.borrow_mut().take_callouts();
            for (key, callout) in callouts {
                let headers = callout.headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
                let body = callout.body.as_ref().map(String::as_bytes);
                match self.dispatch_http_call(callout.upstream, headers, body, Vec::new(), TIMEOUT) {
                    Ok(token) => drop(self.callouts.insert(token, key)),
                    Err(_) => self.deliver(worker, key, &Reply { status: None, body: &[] }),
                }
            }
        }
    }

    fn deliver(&self, worker: &Worker, key: Key, reply: &Reply) {
        let verdicts = worker.engine.borrow_mut().reply(key, reply, host::now());
        // Each of these calls fails only for a context that has gone, and then nothing is left to do.
        for (stream, verdict) in verdicts {
            if hostcalls::set_effective_context(stream).is_ok() && worker.carry_out(verdict) == Action::Continue {
                let _ = hostcalls::resume_http_request();
            }
        }
        let _ = hostcalls::set_effective_context(self.id);
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, header_count: usize, body_size: usize, _: usize) {
        let (Some(worker), Some(key)) = (self.worker.clone(), self.callouts.remove(&token)) else { return };
        let headers = (header_count > 0).then(|| host::headers(MapType::HttpCallResponseHeaders));
        let status = headers.and_then(|headers| headers.text(":status")?.parse().ok());
        let body = (body_size > 0).then(|| self.get_http_call_response_body(0, body_size)).flatten();
        self.deliver(&worker, key, &Reply { status, body: &body.unwrap_or_default() });
        self.start_callouts(&worker);
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        match serde_json::from_slice(&self.get_plugin_configuration().unwrap_or_default()) {
            Ok(config) => {
                let engine = RefCell::new(MEMORY.with_borrow_mut(|memory| Engine::new(config, memory)));
                self.worker =
                    Some(Rc::new(Worker { engine, counters: Counters::define(), tick_is_due: Cell::new(false) }));
                true
            }
            Err(error) => {
                let _ = hostcalls::log(LogLevel::Error, &format!("the filter's configuration is refused: {error}"));
                false
            }
        }
    }

    fn on_tick(&mut self) {
        self.set_tick_period(Duration::ZERO);
        if let Some(worker) = self.worker.clone() {
            worker.tick_is_due.set(false);
            self.start_callouts(&worker);
        }
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream { id, worker: self.worker.clone()?, awaits_switch: false }))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}
