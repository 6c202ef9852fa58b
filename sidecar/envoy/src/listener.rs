//! Listener and bootstrap configuration shared by hub and agent.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use spokegate_api::settings::Envoy;
use spokegate_types::status_reason::reason;

use crate::{
    cluster::socket_address,
    resources::{CLUSTERS, FILTER, source},
    state_dir::StateDir,
    template,
    template::merged,
};

pub fn bootstrap(
    state: &StateDir,
    envoy: &Envoy,
    listeners: Vec<Value>,
    clusters: Vec<Value>,
    runtime: Value,
) -> Value {
    /// Means no limit; the heap monitor requires a value.
    const PEBIBYTE: u64 = 1 << 50;
    let max_heap_bytes = if envoy.max_heap_bytes == 0 { PEBIBYTE } else { envoy.max_heap_bytes };
    template!("bootstrap", {
        "admin_socket": state.admin_socket(),
        "listeners": listeners,
        "clusters": clusters,
        "cluster_source": source(state, CLUSTERS),
        "runtime": runtime,
        "overload": template!("overload", {"max_heap_bytes": max_heap_bytes}),
    })
}

pub fn address(socket: SocketAddr) -> Value {
    let mut address = socket_address(&socket.ip().to_string(), socket.port());
    address["socket_address"]["ipv4_compat"] = (socket.is_ipv6() && socket.ip().is_unspecified()).into();
    address
}

pub fn half_close(wasm: &Path, role: &str) -> Value {
    template!("half-close", {"module": half_close_module(wasm), "role": role})
}

/// `unreachable` is the message for an upstream that fails. `audit` is `hub/audit.yaml`, or null.
pub fn connection_manager(state: &StateDir, role: Value, unreachable: &str, audit: &Value) -> Value {
    let shared = template!("http", {
        "filter_source": source(state, FILTER),
        "replies": local_reply_mappers(unreachable),
        "measures_latency": role.pointer("/route_config/virtual_hosts/0/virtual_clusters").is_some(),
        "start_log": audit["start"],
        "start_log_options": audit["start_options"],
    });
    merged(shared, role)
}

/// Maps each of Envoy's local replies to a Kubernetes `Status`. The first matching mapper applies.
fn local_reply_mappers(unreachable: &str) -> Vec<Value> {
    let by_flags = |flags: &[&str]| json!({"response_flag_filter": {"flags": flags}});
    let by_status = |op: &str, code: u16| json!({"status_code_filter": {"comparison": {"op": op, "value": {"default_value": code, "runtime_key": "unused"}}}});
    let cases = [
        (by_flags(&["UF", "UH", "UC", "UO", "UR", "UT", "LR", "URX", "UPE", "NC"]), 503, unreachable),
        (by_flags(&["OM"]), 503, "the gateway is short of memory; try again, or raise its limit"),
        (by_status("EQ", 431), 431, "the request's headers pass the limit of 256 KiB or 1,024 headers; send fewer"),
        (by_status("EQ", 414), 414, "the URL is too long; send the data in a body"),
        (by_status("EQ", 408), 408, "the request's headers took over 10 s to arrive; try again"),
        (
            by_status("EQ", 403),
            403,
            "the request is refused (%RESPONSE_CODE_DETAILS%); only WebSocket and SPDY/3.1 upgrades pass",
        ),
        // Envoy's 401 means that the credential injector has no token yet. It is not about the caller's token.
        (by_status("EQ", 401), 503, "the agent has no token to call with; see its readiness and its RBAC"),
        (
            by_status("LE", 499),
            400,
            "the request is not valid HTTP/1.1 or HTTP/2 (%RESPONSE_CODE_DETAILS%); check the client",
        ),
        (by_status("GE", 500), 503, "the gateway is starting or has failed (%RESPONSE_CODE_DETAILS%); try again"),
    ];
    let status = |(when, code, message): (Value, u16, &str)| template!("reply", {"when": when, "code": code, "reason": reason(code), "message": format!("spokegate: {message}")});
    [template!("filter-reply", {})].into_iter().chain(cases.map(status)).collect()
}

pub fn half_close_module(wasm: &Path) -> PathBuf {
    wasm.with_file_name("half_close.so")
}
