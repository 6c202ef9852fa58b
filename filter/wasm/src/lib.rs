//! The proxy-wasm adapter around the policy: it passes events to the engine, and runs the engine's actions. Header
//! values need not be UTF-8, so only the SDK's `_bytes` getters are used: the others panic.
#![cfg(target_arch = "wasm32")]
#![deny(clippy::panic, clippy::unwrap_used, clippy::expect_used)]

mod connection;
mod counters;
mod half_close;
mod header_map;
mod host;
mod root;
mod shared_data;
mod stream;
mod worker;

/// Smaller and faster than the standard one.
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}
