//! A small proxy-wasm host that runs the built `.wasm` in tests. It keeps state, as Envoy does, so
//! a test says what came of a request and not which calls were made. docs/testing.md says why it exists.

mod abi;
mod state;
mod vm;

pub use state::{Callout, Pairs, State, Stream};
pub use vm::Vm;
