//! A stand-in for a kubelet's exec and attach, behind a real API server, and a WebSocket client for them.

mod channels;
mod server;

pub use channels::{Channels, ERROR, RESIZE, STDERR, STDIN, STDOUT, websocket_frame};
pub use server::Kubelet;
