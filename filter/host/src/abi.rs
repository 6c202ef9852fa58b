//! The host's side of the proxy-wasm ABI, version 0.2.1. A call that the filter should not make traps.

use wasmtime::{Caller, ExternType, Linker, Memory, Module, Val};

use crate::state::{Callout, Pairs, State, Stream};

const OK: i32 = 0;
const NOT_FOUND: i32 = 1;
const BAD_ARGUMENT: i32 = 2;
/// A third of what overflows the stack in Envoy.
const MAX_NESTED_ACTIONS: usize = 100;

/// Whether Envoy's configuration lets this hostcall or callback through (`allowed_capabilities`).
pub fn is_allowed(name: &str) -> bool {
    include_str!("../../../envoy/filter.yaml").lines().any(|line| line.trim().strip_suffix(": {}") == Some(name))
}

pub fn define(linker: &mut Linker<State>, module: &Module) {
    for import in module.imports().filter(|import| import.module() == "env" && import.name().starts_with("proxy_")) {
        let (name, ExternType::Func(signature)) = (import.name().to_owned(), import.ty()) else { continue };
        let function = move |caller: Caller<'_, State>, arguments: &[Val], results: &mut [Val]| {
            let number = |value: &Val| value.i32().unwrap_or_else(|| value.unwrap_i64() as i32);
            let mut call = Call { caller, arguments: arguments.iter().map(number).collect() };
            results[0] = Val::I32(call.dispatch(&name));
            Ok(())
        };
        linker.func_new("env", import.name(), signature, function).expect("each name is imported once");
    }
}

struct Call<'a> {
    caller: Caller<'a, State>,
    arguments: Vec<i32>,
}

impl Call<'_> {
    fn dispatch(&mut self, name: &str) -> i32 {
        assert!(is_allowed(name), "Envoy is not told to allow {name}");
        let first = self.arguments.first().copied().unwrap_or_default();
        match name {
            "proxy_log" => {
                let line = self.text(1);
                self.state().log.extend([&line, "\n"]);
            }
            "proxy_get_current_time_nanoseconds" => {
                let now = self.state().now.as_nanos() as u64;
                self.write(first, &now.to_le_bytes());
            }
            "proxy_set_tick_period_milliseconds" => {
                let state = self.state();
                state.tick_periods.insert(state.effective, first);
            }
            "proxy_set_effective_context" if !self.state().has_context(first) => return BAD_ARGUMENT,
            "proxy_set_effective_context" => self.state().effective = first,
            "proxy_continue_stream" => self.stream_for_action().forwarded = true,
            "proxy_close_stream" => self.stream_for_action().is_reset = true,
            "proxy_get_buffer_bytes" => {
                let state = self.state();
                let bytes = if first == 4 { state.reply.1.clone() } else { state.configuration.clone() };
                self.return_bytes(3, &bytes);
            }
            "proxy_get_header_map_pairs" => {
                let bytes = encode(self.map());
                self.return_bytes(1, &bytes);
            }
            "proxy_remove_header_map_value" | "proxy_replace_header_map_value" | "proxy_add_header_map_value" => {
                let key = self.text(1);
                if name != "proxy_add_header_map_value" {
                    self.map().retain(|(other, _)| *other != key);
                }
                if name != "proxy_remove_header_map_value" {
                    let value = self.bytes(3);
                    self.map().push((key, value));
                }
            }
            "proxy_get_property" if self.text(0) == "connection\0mtls" => {
                let is_mutual = self.stream().has_certificate;
                self.return_bytes(2, &[is_mutual.into()]);
            }
            "proxy_get_property" => return NOT_FOUND,
            "proxy_set_property" => {
                let (name, value) = (self.text(0), self.text(2));
                self.stream().filter_state.insert(name, value);
            }
            "proxy_send_local_response" => {
                let body = serde_json::from_slice(&self.bytes(3)).expect("each local reply is JSON");
                self.stream_for_action().local_reply = Some((first as u32, body));
            }
            "proxy_http_call" => {
                let (token, owner) = (self.state().next_id(), self.state().effective);
                let callout = Callout {
                    upstream: self.text(0),
                    headers: decode(&self.bytes(2)),
                    body: self.bytes(4),
                    owner,
                    token,
                };
                if callout.upstream == "feed" {
                    self.state().feed_poll = Some(callout);
                } else if !callout.headers.contains(&(":path".into(), b"/activity".into())) {
                    self.state().callouts.push(callout);
                }
                self.write(self.arguments[9], &token.to_le_bytes());
            }
            "proxy_define_metric" => {
                let (name, id) = (self.text(1), self.state().counters.len() as u32);
                self.state().counters.push((name, 0));
                self.write(self.arguments[3], &id.to_le_bytes());
            }
            "proxy_increment_metric" => self.state().counters[first as usize].1 += i64::from(self.arguments[1]),
            _ => panic!("the filter called {name}"),
        }
        OK
    }

    fn state(&mut self) -> &mut State {
        self.caller.data_mut()
    }

    fn stream(&mut self) -> &mut Stream {
        let state = self.state();
        state.streams.get_mut(&state.effective).expect("the effective context is an open stream")
    }

    /// The stream, for an action that Envoy would run nested in those before it.
    fn stream_for_action(&mut self) -> &mut Stream {
        self.state().nested_actions += 1;
        assert!(self.state().nested_actions <= MAX_NESTED_ACTIONS, "Envoy would overflow the VM's stack");
        self.stream()
    }

    /// The map that the first argument names.
    fn map(&mut self) -> &mut Pairs {
        match self.arguments[0] {
            0 => &mut self.stream().request,
            2 => &mut self.stream().response,
            _ => &mut self.state().reply.0,
        }
    }

    fn memory(&mut self) -> Memory {
        self.caller.get_export("memory").and_then(|export| export.into_memory()).expect("the module has a memory")
    }

    /// The guest memory at the pointer and length in the arguments `index` and `index + 1`.
    fn bytes(&mut self, index: usize) -> Vec<u8> {
        let (start, length) = (self.arguments[index] as usize, self.arguments[index + 1] as usize);
        self.memory().data(&self.caller)[start..start + length].to_vec()
    }

    fn text(&mut self, index: usize) -> String {
        String::from_utf8(self.bytes(index)).expect("names and messages are UTF-8")
    }

    fn write(&mut self, at: i32, bytes: &[u8]) {
        self.memory().write(&mut self.caller, at as usize, bytes).expect("the pointer is within the memory");
    }

    /// Copies `bytes` into the module, and writes their pointer and length to the out-parameters at `index`.
    fn return_bytes(&mut self, index: usize, bytes: &[u8]) {
        let malloc = self.caller.get_export("malloc").and_then(|export| export.into_func()).expect("it allocates");
        let at =
            malloc.typed::<i32, i32>(&self.caller).and_then(|malloc| malloc.call(&mut self.caller, bytes.len() as i32));
        let at = at.expect("the allocation succeeds");
        self.write(at, bytes);
        self.write(self.arguments[index], &at.to_le_bytes());
        self.write(self.arguments[index + 1], &(bytes.len() as u32).to_le_bytes());
    }
}

/// A count, then each pair's two lengths, then each name and value with a zero after it.
fn encode(pairs: &Pairs) -> Vec<u8> {
    let parts = || pairs.iter().flat_map(|(name, value)| [name.as_bytes(), value]);
    let numbers = [pairs.len()].into_iter().chain(parts().map(<[u8]>::len));
    numbers
        .flat_map(|number| (number as u32).to_le_bytes())
        .chain(parts().flat_map(|part| [part, &[0]].concat()))
        .collect()
}

fn decode(bytes: &[u8]) -> Pairs {
    let number = |index: usize| u32::from_le_bytes(std::array::from_fn(|byte| bytes[4 * index + byte])) as usize;
    let mut rest = &bytes[4 + 8 * number(0)..];
    let mut take = |length: usize| {
        let part = rest[..length].to_vec();
        rest = &rest[length + 1..];
        part
    };
    (0..number(0))
        .map(|n| (String::from_utf8_lossy(&take(number(2 * n + 1))).into(), take(number(2 * n + 2))))
        .collect()
}
