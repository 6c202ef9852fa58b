//! The baselines: two chained Envoys with the same TLS, and no filter, tunnel or
//! log. The skeleton adds what this design costs before any code of ours runs: a minimal filter in
//! each Envoy, and two processes between them.

use std::net::SocketAddr;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use spokegate_tests::{ApiServer, Authority, Client, Credential, Fleet, Process, envoy};

use crate::{relay, route::Variant};

const TYPE: &str = "type.googleapis.com/envoy.extensions";

pub struct BareEnvoys {
    pub address: SocketAddr,
    pub client: Client,
    pub processes: Vec<Process>,
}

/// Paths below `/api` go to `api`, with the caller's own token; all others to `service`.
pub async fn start(
    variant: Variant,
    fleet: &Fleet,
    api: &ApiServer,
    service: SocketAddr,
    workers: usize,
) -> Result<BareEnvoys> {
    let authority = Authority::new("bare")?;
    let (server, caller) = (authority.server(&["127.0.0.1"])?, authority.client("first", &[])?);
    let (address, inner) = (fleet.free_address()?, fleet.free_address()?);
    let name = |part: &str| format!("{variant:?}-{part}").to_lowercase();
    let (mut processes, mut next, mut filter) = (Vec::new(), inner, None);
    if variant == Variant::Skeleton {
        let module = fleet.file("skeleton.wasm", wat::parse_str(include_str!("skeleton.wat"))?)?;
        let vm = json!({"runtime": "envoy.wasm.runtime.v8", "code": {"local": {"filename": module}}});
        let config = json!({"@type": format!("{TYPE}.filters.http.wasm.v3.Wasm"), "config": {"vm_config": vm}});
        filter = Some(json!({"name": "least", "typed_config": config}));
        for part in ["far-relay", "near-relay"] {
            let (process, from) = relay::process(fleet, &name(part), next)?;
            processes.push(process);
            next = from;
        }
    }

    let upgrades = json!({"prefix": "/", "headers": [{"name": "upgrade", "present_match": true}]});
    let mutual = || tls("Upstream", Some(&caller), Some(&authority.pem));
    let first = bootstrap(
        address,
        tls("Downstream", Some(&server), None),
        filter.clone(),
        [
            (upgrades, cluster("http1", next, false, mutual())),
            (json!({"prefix": "/"}), cluster("http2", next, true, mutual())),
        ],
    );
    let mut accepting = tls("Downstream", Some(&server), Some(&authority.pem));
    accepting["typed_config"]["require_client_certificate"] = true.into();
    let second = bootstrap(
        inner,
        accepting,
        filter,
        [
            (
                json!({"prefix": "/api"}),
                cluster("api", api.address, true, tls("Upstream", None, Some(&api.authority.pem))),
            ),
            (json!({"prefix": "/"}), cluster("service", service, false, Value::Null)),
        ],
    );

    for (name, config) in [(name("first"), first), (name("second"), second)] {
        let process = envoy(fleet, &name, &fleet.file(&format!("{name}.json"), config.to_string())?, workers)?;
        process.start()?;
        processes.push(process);
    }
    let client = Client::tls(address, authority.pem);
    let serves = || async { client.get("/bytes/1").send().await?.success().map(drop) };
    try_join_all(processes.iter().map(|process| process.wait_for("serves", serves))).await?;
    Ok(BareEnvoys { address, client, processes })
}

/// The windows are those of the product's Envoys.
fn http2(stream_window: u32) -> Value {
    json!({"initial_stream_window_size": stream_window, "initial_connection_window_size": 1 << 30})
}

/// Each route is a match, and the cluster that it routes to.
fn bootstrap(address: SocketAddr, tls: Value, filter: Option<Value>, routes: [(Value, Value); 2]) -> Value {
    let rules =
        routes.each_ref().map(|(when, to)| json!({"match": when, "route": {"cluster": to["name"], "timeout": "0s"}}));
    let router = json!({"name": "router", "typed_config": {"@type": format!("{TYPE}.filters.http.router.v3.Router")}});
    let manager = json!({
        "@type": format!("{TYPE}.filters.network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "bare",
        "generate_request_id": false,
        "http2_protocol_options": http2(1 << 20),
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": rules}]},
        "http_filters": filter.into_iter().chain([router]).collect::<Value>(),
    });
    let chain = json!({"transport_socket": tls, "filters": [{"name": "http", "typed_config": manager}]});
    json!({"static_resources": {
        "listeners": [{"address": socket(address), "filter_chains": [chain]}],
        "clusters": routes.map(|(_, cluster)| cluster),
    }})
}

fn cluster(name: &str, address: SocketAddr, speaks_http2: bool, tls: Value) -> Value {
    let version = if speaks_http2 {
        json!({"http2_protocol_options": http2(4 << 20)})
    } else {
        json!({"http_protocol_options": {}})
    };
    let options =
        json!({"@type": format!("{TYPE}.upstreams.http.v3.HttpProtocolOptions"), "explicit_http_config": version});
    let endpoints = json!([{"lb_endpoints": [{"endpoint": {"address": socket(address)}}]}]);
    json!({
        "name": name,
        "load_assignment": {"cluster_name": name, "endpoints": endpoints},
        "transport_socket": tls,
        "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": options},
    })
}

fn tls(direction: &str, own: Option<&Credential>, trusted: Option<&str>) -> Value {
    let mut common = json!({"tls_params": {"tls_maximum_protocol_version": "TLSv1_3"}});
    if let Some(Credential { chain_pem, key_pem }) = own {
        common["tls_certificates"] =
            json!([{"certificate_chain": {"inline_string": chain_pem}, "private_key": {"inline_string": key_pem}}]);
    }
    if let Some(pem) = trusted {
        common["validation_context"] = json!({"trusted_ca": {"inline_string": pem}});
    }
    let kind = format!("{TYPE}.transport_sockets.tls.v3.{direction}TlsContext");
    json!({"name": "tls", "typed_config": {"@type": kind, "common_tls_context": common}})
}

fn socket(address: SocketAddr) -> Value {
    json!({"socket_address": {"address": address.ip(), "port_value": address.port()}})
}
