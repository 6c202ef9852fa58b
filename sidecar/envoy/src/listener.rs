//! Listener and bootstrap configuration shared by hub and agent.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use spokegate_api::settings::Envoy;
use spokegate_types::status_reason::{MESSAGE_PREFIX, reason};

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
    // The server has not processed these, so client-go may repeat any method. It does on `Retry-After`.
    let unread = by_expression(
        "response.code_details.contains('refused_stream') || response.code_details.contains('retry_buffer_limit')",
    );
    let mut unread = status(unread, 503, "the server refused the request unread, as it does after a GOAWAY; try again");
    unread["headers_to_add"] = json!([{"header": {"key": "retry-after", "value": "1"}}]);
    let cases = [
        // Once a write has failed, Envoy does not read the response that may be waiting.
        (
            by_expression(
                "response.code_details.contains('connection_termination') && request.size > 65536 \
                 && !has(request.headers.expect)",
            ),
            503,
            "the API server or Service closed the connection during the upload, which it may have refused. \
             Send \"Expect: 100-continue\" over HTTP/1.1 to get its answer",
        ),
        (by_flags(&["UF", "UH", "UC", "UO", "UR", "UT", "LR", "URX", "UPE", "NC"]), 503, unreachable),
        (by_flags(&["OM"]), 503, "the gateway is short of memory; try again, or raise its limit"),
        (by_status("EQ", 431), 431, "the request's headers pass the limit of 256 KiB or 1,024 headers; send fewer"),
        (by_status("EQ", 414), 414, "the URL is too long; send the data in a body"),
        (by_status("EQ", 408), 408, "the request's headers took over 10 s to arrive; try again"),
        // Envoy's 401 means that the credential injector has no token yet. It is not about the caller's token.
        (by_status("EQ", 401), 503, "the agent has no token to call with; see its readiness and its RBAC"),
        (
            by_status("LE", 499),
            400,
            "the request is not valid HTTP (%RESPONSE_CODE_DETAILS%). Send a path in ASCII with no #, a Host, \
             well-formed headers, and at most one Content-Length or Transfer-Encoding",
        ),
        (by_status("EQ", 501), 501, "the request's Transfer-Encoding is not supported; only chunked is"),
        (by_status("GE", 500), 503, "the gateway is starting or has failed (%RESPONSE_CODE_DETAILS%); try again"),
    ];
    let cases = cases.map(|(when, code, message)| status(when, code, message));
    // Only the filter's replies have no response code details.
    let from_filter = by_expression("!has(response.code_details) || response.code_details == ''");
    [template!("filter-reply", {"when": from_filter}), unread].into_iter().chain(cases).collect()
}

fn status(when: Value, code: u16, message: &str) -> Value {
    let message = format!("{MESSAGE_PREFIX}{message}");
    template!("reply", {"when": when, "code": code, "reason": reason(code), "message": message})
}

fn by_expression(expression: &str) -> Value {
    template!("cel-filter", {"expression": expression})
}

pub fn half_close_module(wasm: &Path) -> PathBuf {
    wasm.with_file_name("half_close.so")
}
