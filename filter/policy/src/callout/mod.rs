//! Builds the HTTP callout for a lookup, and parses its response. Envoy injects our token; the filter never holds it.

mod request;
mod response;

pub use request::{Callout, TIMEOUT};
pub use response::CalloutResponse;
pub(crate) use response::ResponseParser;
