//! Tells the hub's half-close filter that a connection's upgraded stream is framed, and when it has ended.

use proxy_wasm::{hostcalls, types::MapType};
use spokegate_policy::headers::Headers;

use crate::host::{self, LifeSpan};

/// Hub Envoy's route sets a nonce on each upgrade, which an agent that frames echoes. No server sees it.
const ECHO: &str = spokegate_types::recording::FRAMING_HEADER;
/// The same nonce, copied to the response by that route, as request headers are not accessible by then.
const OFFER: &str = "x-spokegate-framing-offer";

/// Whether the agent has echoed the nonce, and so frames the stream. Removes the negotiation headers.
pub fn take_framing_ack(response: &Headers) -> bool {
    let Some(offer) = response.text(OFFER) else { return false };
    let is_acked = response.text(ECHO) == Some(offer);
    let _ = hostcalls::remove_map_value(MapType::HttpResponseHeaders, OFFER);
    if is_acked {
        let _ = hostcalls::remove_map_value(MapType::HttpResponseHeaders, ECHO);
    }
    is_acked
}

/// Lives as long as a framed stream.
pub struct Framed(());

impl Framed {
    pub fn begin() -> Self {
        set_connection_state("open");
        Self(())
    }
}

impl Drop for Framed {
    fn drop(&mut self) {
        set_connection_state("ended");
    }
}

/// `set_property` would set the request's filter state, which a network filter cannot see.
fn set_connection_state(value: &str) {
    let _ = host::set_filter_state("envoy.string", value, LifeSpan::Connection);
}
