//! The agent's end of the `builtin` transport.

mod config;
mod handle;
mod proxy;
mod reconnect;
mod shared;
mod tunnel;

pub use config::{AgentTransportConfig, RawDialPolicy};
pub use handle::AgentTransport;
pub use proxy::{Proxy, ProxyError};
