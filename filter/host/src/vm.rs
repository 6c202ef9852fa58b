//! Loads the module, and calls it as Envoy does.

use std::{path::Path, sync::LazyLock, time::Duration};

use serde_json::Value;
use wasmtime::{Config, Engine, Instance, Linker, Module, OptLevel, Store, Val};

use crate::{
    abi,
    state::{Callout, Pairs, State, Stream},
};

static MODULE: LazyLock<Module> = LazyLock::new(|| {
    let program = std::env::current_exe().expect("the test knows its path");
    let target = program.ancestors().nth(3).unwrap_or(Path::new("."));
    let path = target.join("wasm32-unknown-unknown/wasm/spokegate_filter.wasm");
    let engine = Engine::new(Config::new().cranelift_opt_level(OptLevel::None)).expect("wasmtime starts");
    Module::from_file(&engine, &path).unwrap_or_else(|error| panic!("{}: {error}; run `make wasm`", path.display()))
});

/// One instance of the module. A trap in it panics.
pub struct Vm {
    store: Store<State>,
    instance: Instance,
    /// The root context of the newest configuration.
    pub root: i32,
}

impl Vm {
    pub fn start() -> Self {
        let mut linker = Linker::new(MODULE.engine());
        abi::define(&mut linker, &MODULE);
        let mut store =
            Store::new(MODULE.engine(), State { now: Duration::from_secs(1_800_000_000), ..State::default() });
        let instance = linker.instantiate(&mut store, &MODULE).expect("the module imports only proxy-wasm");
        let mut vm = Self { store, instance, root: 0 };
        vm.call("_initialize", &[]);
        vm
    }

    pub fn state(&mut self) -> &mut State {
        self.store.data_mut()
    }

    pub fn stream(&mut self, id: i32) -> &mut Stream {
        self.state().streams.get_mut(&id).expect("the stream is open")
    }

    /// The first argument of each callback is its context.
    fn call(&mut self, name: &str, arguments: &[i32]) -> i32 {
        assert!(name == "_initialize" || abi::is_allowed(name), "Envoy is not told to call {name}");
        self.state().effective = arguments.first().copied().unwrap_or_default();
        self.state().nested_actions = 0;
        let function = self.instance.get_func(&mut self.store, name).expect("the module exports each callback");
        let mut results = vec![Val::I32(0); function.ty(&self.store).results().len()];
        let arguments: Vec<Val> = arguments.iter().copied().map(Val::I32).collect();
        if let Err(trap) = function.call(&mut self.store, &arguments, &mut results) {
            panic!("{name} trapped: {trap:?}\n{}", self.state().log);
        }
        results.first().map_or(0, Val::unwrap_i32)
    }

    /// Makes a new root context, as each update does in Envoy, and returns whether it took the configuration.
    pub fn configure(&mut self, configuration: &Value) -> bool {
        let root = self.state().next_id();
        self.root = root;
        self.state().tick_periods.insert(root, 0);
        self.state().configuration = configuration.to_string().into();
        self.call("proxy_on_context_create", &[self.root, 0]);
        let size = self.state().configuration.len() as i32;
        self.call("proxy_on_configure", &[self.root, size]) == 1
    }

    /// Opens a stream, and lets the tick run that the filter may have asked for.
    pub fn request(&mut self, stream: Stream) -> i32 {
        let (id, count) = (self.state().next_id(), stream.request.len() as i32);
        self.state().streams.insert(id, stream);
        self.call("proxy_on_context_create", &[id, self.root]);
        self.stream(id).forwarded = self.call("proxy_on_request_headers", &[id, count, 0]) == 0;
        self.advance(Duration::ZERO);
        id
    }

    /// Moves the clock, and ticks until the filter asks for no tick at once.
    pub fn advance(&mut self, time: Duration) {
        self.state().now += time;
        let mut longest = time.as_millis().max(1);
        loop {
            let is_due = |(_, period): &(&i32, &i32)| (1..=longest).contains(&(**period as u128));
            let due: Vec<i32> = self.state().tick_periods.iter().filter(is_due).map(|(root, _)| *root).collect();
            if due.is_empty() {
                return;
            }
            due.into_iter().for_each(|root| _ = self.call("proxy_on_tick", &[root]));
            longest = 1;
        }
    }

    /// Returns whether the data is forwarded.
    pub fn request_data(&mut self, id: i32, size: i32) -> bool {
        self.call("proxy_on_request_body", &[id, size, 0]) == 0
    }

    /// Returns whether the response is forwarded.
    pub fn respond(&mut self, id: i32, headers: Pairs) -> bool {
        let count = headers.len() as i32;
        self.stream(id).response = headers;
        self.call("proxy_on_response_headers", &[id, count, 0]) == 0
    }

    /// Completes the oldest callout with this status and body, or with no response.
    pub fn reply(&mut self, reply: Option<(u16, Value)>) -> Callout {
        let callout = self.state().callouts.remove(0);
        self.complete(callout, reply)
    }

    /// Answers the pending poll of the feed.
    pub fn feed(&mut self, update: Value) {
        self.advance(Duration::ZERO);
        let poll = self.state().feed_poll.take().expect("a hub always polls its feed");
        self.complete(poll, Some((200, update)));
    }

    fn complete(&mut self, callout: Callout, reply: Option<(u16, Value)>) -> Callout {
        let (headers, body): (Pairs, Vec<u8>) = reply
            .map(|(status, body)| (vec![(":status".into(), status.to_string().into())], body.to_string().into()))
            .unwrap_or_default();
        let sizes = (headers.len() as i32, body.len() as i32);
        self.state().reply = (headers, body);
        self.call("proxy_on_http_call_response", &[callout.owner, callout.token, sizes.0, sizes.1, 0]);
        self.advance(Duration::ZERO);
        callout
    }

    /// Deletes a stream's context, or a root context.
    pub fn close(&mut self, id: i32) {
        self.call("proxy_on_delete", &[id]);
        self.state().streams.remove(&id);
        self.state().tick_periods.remove(&id);
        self.state().callouts.retain(|callout| callout.owner != id);
        self.state().feed_poll.take_if(|poll| poll.owner == id);
    }

    pub fn memory_bytes(&mut self) -> usize {
        self.instance
            .get_memory(&mut self.store, "memory")
            .expect("the module exports its memory")
            .data_size(&self.store)
    }
}
