//! The root context: one per configuration and worker. The newest dispatches every callout, because Envoy cancels a
//! request's own callouts when it ends, and other requests may be waiting for them.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use proxy_wasm::{
    hostcalls,
    traits::{Context, HttpContext, RootContext, StreamContext},
    types::{self, ContextType, LogLevel, MapType},
};
use spokegate_policy::{
    audit,
    callout::{Callout, CalloutResponse, TIMEOUT},
    digest::Digest,
    engine::{Action, Termination},
};

use crate::{
    connection::{self, Connection},
    host,
    stream::Stream,
    worker::Worker,
};

pub struct Root {
    id: u32,
    /// `None` for the network filter's root context.
    worker: Option<Rc<Worker>>,
    callouts: BTreeMap<u32, Digest>,
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, worker: None, callouts: BTreeMap::new() }
    }

    /// Runs as many actions as the engine allows in this tick.
    fn run_actions(&mut self, worker: &Worker) {
        let now = host::now();
        let next = || worker.engine.borrow_mut().next_action(now);
        while let Some(action) = next() {
            match action {
                Action::Dispatch(key, callout) => self.dispatch(worker, key, &callout),
                Action::Resume(stream, decision) => host::with_context(stream, self.id, || {
                    if worker.apply(decision) == types::Action::Continue {
                        let _ = hostcalls::resume_http_request();
                    }
                }),
                Action::Terminate(Termination { stream, reason, reset }) => host::with_context(stream, self.id, || {
                    let _ = hostcalls::set_property(vec!["ended"], Some(audit::ended(&reason).as_bytes()));
                    if worker.engine.borrow().is_agent() {
                        worker.end_reasons.borrow_mut().insert(stream, reason);
                    }
                    if reset {
                        let _ = hostcalls::reset_http_request();
                    }
                }),
            }
        }
        worker.schedule_tick(self.id);
    }

    fn dispatch(&mut self, worker: &Worker, key: Digest, callout: &Callout) {
        let headers = callout.headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let body = callout.body.as_ref().map(String::as_bytes);
        match self.dispatch_http_call(callout.upstream, headers, body, Vec::new(), TIMEOUT) {
            Ok(token) => drop(self.callouts.insert(token, key)),
            Err(_) => worker.engine.borrow_mut().on_callout_response(key, &CalloutResponse { status: None, body: &[] }),
        }
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, header_count: usize, body_size: usize, _: usize) {
        let (Some(worker), Some(key)) = (self.worker.clone(), self.callouts.remove(&token)) else { return };
        let headers = (header_count > 0).then(|| host::headers(MapType::HttpCallResponseHeaders));
        let status = headers.and_then(|headers| headers.text(":status")?.parse().ok());
        let body =
            (body_size > 0).then(|| self.get_http_call_response_body(0, body_size)).flatten().unwrap_or_default();
        worker.engine.borrow_mut().on_callout_response(key, &CalloutResponse { status, body: &body });
        if worker.is_newest(self.id) { self.run_actions(&worker) } else { worker.schedule_tick(self.id) }
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let configuration = self.get_plugin_configuration().unwrap_or_default();
        if configuration == connection::CONFIGURATION {
            connection::configure(self.id);
            return true;
        }
        match serde_json::from_slice(&configuration) {
            Ok(config) => self.worker = Some(Worker::configure(self.id, config)),
            Err(error) => {
                let _ = hostcalls::log(LogLevel::Error, &format!("the filter's configuration is refused: {error}"));
            }
        }
        self.worker.is_some()
    }

    fn on_tick(&mut self) {
        match self.worker.clone() {
            Some(worker) if worker.is_newest(self.id) => {
                worker.engine.borrow_mut().tick(host::now());
                self.run_actions(&worker);
            }
            Some(_) => self.set_tick_period(Duration::ZERO),
            None => connection::tick(self.id),
        }
    }

    fn create_stream_context(&self, id: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::new(Connection { id }))
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream {
            id,
            worker: self.worker.clone()?,
            upgrade_pending: false,
            framed: None,
            audit_id: String::new(),
        }))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if self.worker.is_some() { ContextType::HttpContext } else { ContextType::StreamContext })
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        if let Some(worker) = &self.worker {
            self.callouts.values().for_each(|key| worker.engine.borrow_mut().retry(*key));
            worker.remove_root(self.id);
        }
    }
}
