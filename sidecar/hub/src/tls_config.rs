//! The value `tlsConfig`, for Envoy's listener and for the konnectivity listener. The others speak TLS 1.3 only.

use std::sync::Arc;

use rustls::{ConfigBuilder, ServerConfig, WantsVerifier, version::TLS13};
use serde_json::Value;
use spokegate_api::settings::{CipherSuite, TlsConfig, TlsVersion};
use spokegate_envoy::template;
use spokegate_pki::mtls::provider;

/// As BoringSSL and rustls call it.
fn names(suite: CipherSuite) -> (&'static str, rustls::CipherSuite) {
    use rustls::CipherSuite::*;
    match suite {
        CipherSuite::EcdsaAes128 => ("ECDHE-ECDSA-AES128-GCM-SHA256", TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
        CipherSuite::EcdsaAes256 => ("ECDHE-ECDSA-AES256-GCM-SHA384", TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
        CipherSuite::EcdsaChaCha20 => ("ECDHE-ECDSA-CHACHA20-POLY1305", TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
        CipherSuite::RsaAes128 => ("ECDHE-RSA-AES128-GCM-SHA256", TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
        CipherSuite::RsaAes256 => ("ECDHE-RSA-AES256-GCM-SHA384", TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
        CipherSuite::RsaChaCha20 => ("ECDHE-RSA-CHACHA20-POLY1305", TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
    }
}

/// Envoy's `TlsParameters`.
pub fn envoy_params(config: &TlsConfig) -> Value {
    let mut params = template!("tls-params", {});
    if config.min_version == TlsVersion::Tls13 {
        params["tls_minimum_protocol_version"] = "TLSv1_3".into();
    }
    if !config.cipher_suites.is_empty() {
        params["cipher_suites"] = config.cipher_suites.iter().map(|suite| names(*suite).0).collect();
    }
    params
}

pub fn server_builder(config: &TlsConfig) -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, rustls::Error> {
    let mut provider = Arc::unwrap_or_clone(provider());
    let listed: Vec<_> = config.cipher_suites.iter().map(|suite| names(*suite).1).collect();
    provider.cipher_suites.retain(|it| it.tls13().is_some() || listed.is_empty() || listed.contains(&it.suite()));
    let builder = ServerConfig::builder_with_provider(Arc::new(provider));
    match config.min_version {
        TlsVersion::Tls12 => builder.with_safe_default_protocol_versions(),
        TlsVersion::Tls13 => builder.with_protocol_versions(&[&TLS13]),
    }
}
