//! A small proxy-wasm host that runs the built `.wasm` in tests. It keeps state, as Envoy does, so a test asserts the
//! outcome of a request and not its hostcalls. docs/design/testing.md says why it exists.

mod abi;
mod state;
mod vm;

pub use state::{Callout, Pairs, State, Stream};
pub use vm::Vm;
