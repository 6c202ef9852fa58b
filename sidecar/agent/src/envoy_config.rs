//! Agent Envoy's configuration, as a pure function of the sidecar's state.

use std::{collections::BTreeSet, net::SocketAddr, path::Path};

use serde_json::{Value, json};
use spokegate_api::settings::AgentSettings;
use spokegate_envoy::{
    EnvoyCluster, Protocol, StateDir, UPGRADES_LISTENER, compression, listener,
    resources::{self, CERTIFICATE, CLUSTERS, POD_TOKEN, Resources, TRUST, XdsFiles, key_pair, secret_source},
    template, upgrade_cluster,
};
use spokegate_k8s::{ApiServerConfig, BearerToken};
use spokegate_pki::credentials::MtlsCredentials;
use spokegate_types::{
    config::{AgentConfig, FilterConfig, grpc_cluster},
    header_names,
    names::{CONTROL_SERVER_NAME, Role},
    upstreams,
};

use crate::{
    services::Resolved,
    tokens::{Account, Tokens},
};

const UNREACHABLE: &str = "the API server or Service is unreachable from the cluster's agent \
                           (%RESPONSE_CODE_DETAILS%). Check that it is up, and its port, scheme and certificate";

pub fn bootstrap(state: &StateDir, wasm: &Path, settings: &AgentSettings, address: SocketAddr) -> Value {
    let listener = template!("agent/listener", {
        "address": listener::address(address),
        "control_server_name": CONTROL_SERVER_NAME,
        "hub_role": Role::HubData.uri(),
        "certificate": secret_source(state, CERTIFICATE),
        "trust": secret_source(state, TRUST),
        "http": compression::with_deflate_filter(http(state), wasm),
        "framing_protocol": upstreams::FRAMING_PROTOCOL,
        "upgrades_http": upgrades_http(state),
    });
    let upgrades =
        template!("agent/upgrades", {"name": UPGRADES_LISTENER, "half_close": listener::half_close(wasm, "agent")});
    let control = EnvoyCluster::at_socket("control", &state.control_socket()).into_static();
    // Envoy closes a connection on which many requests are cancelled early. All callers share this one.
    let runtime = json!({"overload.premature_reset_total_stream_count": u32::MAX});
    listener::bootstrap(state, &settings.envoy, vec![listener, upgrades], vec![control], runtime)
}

fn http(state: &StateDir) -> Value {
    let role = template!("agent/http", {
        "delayed_close_timeout": null,
        "response_headers": null,
        "impersonated_alone": upstreams::API_IMPERSONATED_HTTP1,
        "own_token": upstreams::API_PASS_THROUGH,
        "service_header": header_names::UPSTREAM,
        "service_cluster": null,
    });
    listener::connection_manager(state, role, UNREACHABLE, &Value::Null)
}

/// The same filter and routes, to the clusters that pass through the half-close filter.
fn upgrades_http(state: &StateDir) -> Value {
    let parts = template!("agent/upgrades-http", {});
    let role = template!("agent/http", {
        // By default a close drops what is left once the reader has paused for a second.
        "delayed_close_timeout": "0s",
        "response_headers": parts["response_headers"],
        "impersonated_alone": upgrade_cluster(upstreams::API_IMPERSONATED_HTTP1),
        "own_token": upgrade_cluster(upstreams::API_PASS_THROUGH),
        "service_header": null,
        "service_cluster": parts["service_cluster"],
    });
    let mut manager = listener::connection_manager(state, role, UNREACHABLE, &Value::Null);
    if let Some(filters) = manager["http_filters"].as_array_mut() {
        filters.insert(0, parts["first_filter"].clone());
    }
    manager
}

/// `None` means not known yet.
pub struct XdsInputs<'a> {
    pub api: &'a ApiServerConfig,
    pub credentials: Option<&'a MtlsCredentials>,
    pub resolved: Option<&'a Resolved>,
    pub tokens: &'a Tokens,
}

pub fn files(state: &StateDir, wasm: &Path, settings: &AgentSettings, inputs: &XdsInputs) -> XdsFiles {
    let impersonator = Account::impersonator(settings);
    let upstreams = inputs.resolved.iter().flat_map(|resolved| &resolved.upstreams);
    let accounts: BTreeSet<_> =
        upstreams.filter_map(|upstream| upstream.token.clone()).chain(impersonator.clone()).collect();
    let token = |account: &Account| match inputs.tokens.get(account) {
        Some(None) => resources::no_bearer(&account.secret_name()),
        token => resources::bearer(&account.secret_name(), token.and_then(Option::as_ref).map(BearerToken::expose)),
    };
    let mut files: XdsFiles = accounts.iter().map(token).collect();
    files.extend([
        resources::bearer(POD_TOKEN, Some(inputs.api.token.expose())),
        (CLUSTERS.into(), inputs.resolved.map(|resolved| clusters(state, inputs.api, impersonator, resolved))),
        resources::filter(wasm, inputs.resolved.map(|resolved| filter(settings, resolved))),
        resources::trust(inputs.credentials.map(|own| json!({"trusted_ca": {"inline_string": own.trust_pem}}))),
        resources::certificate(inputs.credentials.map(|own| key_pair(&own.chain_pem, &own.key_pem))),
    ]);
    files
}

fn clusters(state: &StateDir, api: &ApiServerConfig, impersonator: Option<Account>, resolved: &Resolved) -> Resources {
    let mut clusters = vec![EnvoyCluster::for_auth_reviews(state, api)];
    // One 401 closes an HTTP/2 connection and every watch on it, so callers' own tokens use HTTP/1.1.
    let pass_through = EnvoyCluster::at_api_server(upstreams::API_PASS_THROUGH, api);
    clusters.extend(pass_through.with_protocol(Protocol::Http1).with_upgrade_cluster());
    if let Some(account) = impersonator {
        let impersonating = |name| EnvoyCluster::at_api_server(name, api).with_token(state, &account.secret_name());
        clusters.push(impersonating(upstreams::API_IMPERSONATED).with_protocol(Protocol::Http2));
        clusters.extend(
            impersonating(upstreams::API_IMPERSONATED_HTTP1).with_protocol(Protocol::Http1).with_upgrade_cluster(),
        );
    }
    let for_services = resolved.upstreams.iter().flat_map(|upstream| {
        let cluster_for = |name: &str, protocol| {
            let mut cluster = EnvoyCluster::at_endpoints(name, &upstream.endpoints).with_protocol(protocol);
            if let Some(tls) = &upstream.tls {
                cluster = cluster.with_tls(&tls.server_name, &tls.roots_pem).with_pinned_certificates(&tls.pinned);
            }
            if let Some(account) = &upstream.token {
                cluster = cluster.with_token(state, &account.secret_name());
            }
            cluster
        };
        let [http1, upgrades] = cluster_for(&upstream.cluster, Protocol::Http1).with_upgrade_cluster();
        [http1, upgrades, cluster_for(&grpc_cluster(&upstream.cluster), Protocol::Http2)]
    });
    clusters.into_iter().chain(for_services).map(EnvoyCluster::into_resource).collect()
}

fn filter(settings: &AgentSettings, resolved: &Resolved) -> FilterConfig {
    FilterConfig::Agent(AgentConfig {
        cluster: settings.cluster_name.clone(),
        impersonation: settings.enable_impersonation,
        mapping: settings.identity.clone(),
        pass_through: settings.pass_through.clone(),
        services: resolved.services.clone(),
        cache_seconds: settings.cache_seconds,
        limits: settings.limits,
    })
}
