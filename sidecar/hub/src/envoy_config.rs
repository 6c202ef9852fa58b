//! Hub Envoy's configuration, as a pure function of the sidecar's state.

use std::{net::SocketAddr, path::Path};

use anyhow::Context;
use serde_json::{Value, json};
use spokegate_api::{Address, fleet_api::LoginOptions, settings::HubSettings};
use spokegate_authn::{client_ca::ClientTrust, oidc::IssuerKeys};
use spokegate_envoy::{
    EnvoyCluster, Protocol, StateDir, compression, listener,
    resources::{self, CERTIFICATE, CLUSTERS, POD_TOKEN, TRUST, XdsFiles, key_pair, secret_source},
    template,
};
use spokegate_k8s::ApiServerConfig;
use spokegate_pki::credentials::{MtlsCredentials, TlsKeyPair};
use spokegate_types::{
    config::{FilterConfig, FleetApiConfig, HubConfig},
    header_names::DEFAULT_HOST,
    upstreams,
};

use crate::recording;

/// The filter replaces this wherever it knows the cause.
const OFFLINE_MESSAGE: &str = "the cluster is offline, or its agent did not answer. Run `spokegate doctor --all`";

pub fn bootstrap(state: &StateDir, wasm: &Path, settings: &HubSettings, users: SocketAddr) -> anyhow::Result<Value> {
    let mut clusters = vec![
        EnvoyCluster::at_socket(upstreams::SIDECAR_AUTHN, &state.callout_socket()).into_static(),
        EnvoyCluster::at_socket(upstreams::FEED, &state.feed_socket()).into_static(),
    ];
    let mut tracing = Value::Null;
    if let Some(endpoint) = &settings.tracing.otlp_endpoint {
        let collector: Address = endpoint.parse().context("tracing.otlpEndpoint")?;
        let cluster = EnvoyCluster::at_host("collector", collector.host(), collector.port());
        clusters.push(cluster.with_protocol(Protocol::Http2).into_static());
        tracing = template!("hub/tracing", {"percent": settings.tracing.sample_percent.unwrap_or(1.0)});
    }
    let audit = crate::audit::access_logs(state, &settings.audit);
    let http = template!("hub/http", {"access_log": audit["end"], "tracing": tracing});
    let http = listener::connection_manager(state, http, OFFLINE_MESSAGE, &audit);
    let codecs = template!("hub/codecs", {"default_host": DEFAULT_HOST});
    let proxy_protocol = json!({
        "name": "envoy.filters.listener.proxy_protocol",
        "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol"},
    });
    let mut listeners = vec![template!("hub/listener", {
        "address": listener::address(users),
        "proxy_protocol": settings.user_server.proxy_protocol.then_some(proxy_protocol),
        "certificate": secret_source(state, CERTIFICATE),
        "tls_params": crate::tls_config::envoy_params(&settings.tls_config),
        "trust": secret_source(state, TRUST),
        "connections": template!("hub/connections", {"vm": resources::vm_config(wasm)}),
        "half_close": listener::half_close(wasm, "hub"),
        "http2": template::merged(http.clone(), codecs["http2"].clone()),
        "http1": template::merged(http, codecs["http1"].clone()),
    })];
    if settings.fleet.enabled {
        let fleet_api = EnvoyCluster::at_socket(upstreams::FLEET_API, &state.fleet_dir().api_socket());
        clusters.push(fleet_api.with_protocol(Protocol::Http2).into_static());
        clusters.push(EnvoyCluster::at_socket(upstreams::SPOKES, &state.spokes_socket()).into_static());
        clusters.push(EnvoyCluster::at_socket(upstreams::ACCESS_API, &state.access_socket()).into_static());
        listeners.push(inner_listener(state, &audit));
    }
    if let Some((cluster, listener)) = recording::envoy_resources(state, settings, OFFLINE_MESSAGE) {
        clusters.push(cluster);
        listeners.push(listener);
    }
    let listeners = if settings.user_server.enabled { listeners } else { Vec::new() };
    // Lets the half-close filter delay a close.
    let runtime = json!({"envoy.reloadable_features.connection_close_through_filter_manager": true});
    Ok(listener::bootstrap(state, &settings.envoy, listeners, clusters, runtime))
}

fn inner_listener(state: &StateDir, audit: &Value) -> Value {
    let http = template!("hub/inner-http", {"access_log": audit["inner_end"]});
    template!("hub/inner", {
        "socket": state.fleet_dir().inner_socket(),
        "chain": upstreams::INNER_CHAIN,
        "http": listener::connection_manager(state, http, OFFLINE_MESSAGE, audit),
    })
}

/// A field is `None` until its source has synced.
pub struct XdsInputs<'a> {
    pub api: &'a ApiServerConfig,
    pub credentials: Option<&'a MtlsCredentials>,
    pub pool_generation: u64,
    pub serving: Option<&'a TlsKeyPair>,
    pub client_trust: Option<&'a ClientTrust>,
    pub issuers: &'a [IssuerKeys],
    pub login: LoginOptions,
}

pub fn files(state: &StateDir, wasm: &Path, settings: &HubSettings, inputs: &XdsInputs) -> XdsFiles {
    if !settings.user_server.enabled {
        return vec![(CLUSTERS.into(), Some(std::iter::empty().collect()))];
    }
    vec![
        resources::bearer(POD_TOKEN, Some(inputs.api.token.expose())),
        (
            CLUSTERS.into(),
            inputs.credentials.map(|credentials| clusters(state, wasm, inputs, credentials).into_iter().collect()),
        ),
        resources::certificate(inputs.serving.map(|serving| key_pair(&serving.chain_pem, &serving.key_pem))),
        resources::filter(wasm, filter(settings, inputs).map(FilterConfig::Hub)),
        resources::trust(inputs.client_trust.map(client_validation)),
    ]
}

fn clusters(state: &StateDir, wasm: &Path, inputs: &XdsInputs, credentials: &MtlsCredentials) -> Vec<Value> {
    // The certificate is inline, so that renewing it also drains the connections that use the old one.
    let to_agents = |name| {
        let pair = key_pair(&credentials.chain_pem, &credentials.key_pem);
        EnvoyCluster::to_agents(name, &state.upstream_socket(), pair, &credentials.trust_pem, inputs.pool_generation)
    };
    vec![
        EnvoyCluster::for_auth_reviews(state, inputs.api).into_resource(),
        to_agents("agents").with_protocol(Protocol::Http2).into_resource(),
        to_agents("agents-compressing")
            .with_protocol(Protocol::Http2)
            .with_filter(compression::inflate_filter(wasm))
            .into_resource(),
        to_agents("agent-upgrades").with_protocol(Protocol::Http1).with_framing_alpn().into_resource(),
    ]
}

fn client_validation(trust: &ClientTrust) -> Value {
    // Envoy rejects an empty `trusted_ca`, and would go on trusting the last one.
    if trust.bundle_pem.is_empty() {
        return json!({});
    }
    // The sidecar verifies the chain, so none may fail the handshake. These CAs tell a browser what to offer.
    json!({"trusted_ca": {"inline_string": trust.bundle_pem}, "trust_chain_verification": "ACCEPT_UNTRUSTED"})
}

fn filter(settings: &HubSettings, inputs: &XdsInputs) -> Option<HubConfig> {
    Some(HubConfig {
        domain: settings.user_server.domain.clone(),
        token_audiences: settings.authentication.token_audiences.clone(),
        issuers: inputs.issuers.iter().map(|keys| keys.issuer.clone()).collect(),
        client_trust: Some(inputs.client_trust?).filter(|trust| !trust.bundle_pem.is_empty()).map(|t| t.digest.clone()),
        gate: settings.gate.enabled,
        impersonation: settings.enable_impersonation,
        service_proxy: settings.enable_service_proxy,
        audit: settings.audit.enabled,
        audit_commands: settings.audit.commands,
        audit_write_starts: settings.audit.store.is_some(),
        tracing: settings.tracing.otlp_endpoint.is_some(),
        recording: recording::filter_config(settings),
        cache_seconds: settings.authentication.cache_seconds,
        expired_stream_grace_seconds: settings.authentication.expired_stream_grace.as_secs(),
        limits: settings.limits,
        extra_compressed_resources: settings.compression.extra_resources.clone(),
        fleet_api: settings.fleet.enabled.then(|| FleetApiConfig {
            login: json!(inputs.login).to_string(),
            requests_per_caller: settings.fleet.requests_per_caller,
        }),
    })
}
