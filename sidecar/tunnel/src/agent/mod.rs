//! The agent's end of the `builtin` transport.

mod config;
mod handle;
mod proxy;
mod reconnect;
mod shared;
mod tunnel;

pub use config::{AgentConfig, RawPolicy};
pub use handle::Agent;
pub use proxy::{Proxy, ProxyError};
