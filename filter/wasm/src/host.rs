//! The hostcalls that act on the current stream.

use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::{
    hostcalls,
    types::{Action, MapType, Status},
};
use spokegate_policy::{
    engine::LocalReply,
    headers::{Edit, Edits},
    status::Denial,
};
use spokegate_types::header_names::ROUTE_STATE;

pub use crate::header_map::headers;

/// If the clock cannot be read, every credential has expired.
pub fn now() -> Duration {
    let time = hostcalls::get_current_time().ok();
    time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or(Duration::MAX)
}

/// Runs `act` with `context` as the effective context, then restores `current`. A no-op if `context` was deleted.
pub fn with_context(context: u32, current: u32, act: impl FnOnce()) {
    if hostcalls::set_effective_context(context).is_ok() {
        act();
        let _ = hostcalls::set_effective_context(current);
    }
}

/// Applies the header edits and continues, or sends a local reply. A partly edited message is never forwarded.
pub fn apply(map: MapType, outcome: Result<Edits, LocalReply>) -> Action {
    let failed = |_| Denial::new(500, "Envoy did not let the filter edit the headers; see its log").into();
    let Err(local_reply) = outcome.and_then(|edits| edit(map, &edits).map_err(failed)) else { return Action::Continue };
    let headers = local_reply.headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
    // If even this fails, the stream stays paused.
    let _ = hostcalls::send_http_response(local_reply.code.into(), headers, Some(local_reply.body.as_bytes()));
    Action::Pause
}

/// One hostcall per edit: setting the whole map at once empties one of more than 1,024 pairs.
fn edit(map: MapType, edits: &Edits) -> Result<(), Status> {
    edits.0.iter().try_for_each(|edit| match edit {
        Edit::Remove(name) => hostcalls::remove_map_value(map, name),
        Edit::Replace(name, value) => hostcalls::set_map_value_bytes(map, name, Some(value.as_bytes())),
        Edit::Add(name, value) => hostcalls::add_map_value_bytes(map, name, value.as_bytes()),
        Edit::AddAll(all) => {
            all.iter().try_for_each(|(name, value)| hostcalls::add_map_value_bytes(map, name, value.as_bytes()))
        }
        Edit::Route(to) => hostcalls::set_property(vec![ROUTE_STATE], Some(to.as_bytes())),
        Edit::Alpn(protocols) => set_filter_state("envoy.network.application_protocols", protocols, LifeSpan::Request),
    })
}

/// Envoy writes the audit line whether or not it has our fields.
pub fn set_audit_fields(json_fields: &str) {
    let _ = hostcalls::set_property(vec!["audit"], Some(json_fields.as_bytes()));
}

/// The access logger of the audit spool skips a request with this filter state.
pub fn set_unspooled() {
    let _ = hostcalls::set_property(vec!["unspooled"], Some(b"true"));
}

pub enum LifeSpan {
    Request = 1,
    Connection = 2,
}

/// Sets filter state of Envoy's own. `key` names an object factory. Key and value must be under 128 bytes each.
pub fn set_filter_state(key: &str, value: &str, span: LifeSpan) -> Result<(), Status> {
    // `SetEnvoyFilterStateArguments` in protobuf.
    let arguments =
        [&[0x0a, key.len() as u8], key.as_bytes(), &[0x12, value.len() as u8], value.as_bytes(), &[0x18, span as u8]];
    hostcalls::call_foreign_function("set_envoy_filter_state", Some(&arguments.concat())).map(drop)
}

pub fn response_code_details() -> String {
    let details = hostcalls::get_property(vec!["response", "code_details"]).ok().flatten().unwrap_or_default();
    String::from_utf8_lossy(&details).into()
}
