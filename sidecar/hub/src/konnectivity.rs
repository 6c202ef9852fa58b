//! TLS for the konnectivity client and server, from user-provided Secrets. The fleet CA is not involved.

use std::{sync::Arc, time::SystemTime};

use anyhow::Context;
use rustls::{ClientConfig, ServerConfig, server::WebPkiClientVerifier};
use spokegate_api::settings::{HubSettings, Konnectivity, TlsConfig};
use spokegate_k8s::{ObjectMap, Reflector};
use spokegate_pki::{
    bundle::Bundle,
    credentials::TlsKeyPair,
    issue::{IssuedCertificate, PrivateKey},
    mtls::{TlsIdentity, TrustRoots, provider},
};
use spokegate_storage::hub_secret::{HubSecret, HubSecretContent, TlsSecret, UnusableTlsSecret};
use spokegate_supervisor::{changed, latest, spawn};
use tokio::sync::watch;

use crate::tls_config::server_builder;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TlsConfigError {
    #[error("the hub namespace has no Secret {0} that holds certificates")]
    SecretNotFound(String),
    #[error(transparent)]
    InvalidSecret(UnusableTlsSecret),
    #[error("konnectivity.clientCASecret is not set")]
    NoClientCa,
    #[error("there is no serving certificate yet")]
    NoServingCertificate,
}

pub fn tls_secret<'a>(secrets: &'a ObjectMap<HubSecret>, name: &str) -> Result<&'a TlsSecret, TlsConfigError> {
    match secrets.get(name).map(|secret| &secret.content) {
        Some(HubSecretContent::Tls(secret)) => Ok(secret),
        _ => Err(TlsConfigError::SecretNotFound(name.into())),
    }
}

fn roots(pem: Option<&String>) -> anyhow::Result<TrustRoots> {
    let bundle = Bundle::read(pem.context("it has no ca.crt")?.as_bytes(), SystemTime::now().into())?.bundle;
    Ok(TrustRoots::new(&IssuedCertificate::chain_from_pem(bundle.to_pem())?))
}

fn identity(certificate: Option<&String>, key: Option<&String>) -> anyhow::Result<TlsIdentity> {
    let chain = IssuedCertificate::chain_from_pem(certificate.context("it has no tls.crt")?)?;
    Ok(TlsIdentity::new(&chain, &PrivateKey::from_pem(key.context("it has no tls.key")?)?)?)
}

/// The TLS configuration for dialling an apiserver-network-proxy server.
pub fn client(secrets: &ObjectMap<HubSecret>, name: &str) -> Result<Arc<ClientConfig>, TlsConfigError> {
    let secret = tls_secret(secrets, name)?;
    let build = || {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots(secret.ca.as_ref())?.store())
            .with_client_cert_resolver(identity(secret.certificate.as_ref(), secret.key.as_ref())?.resolver());
        anyhow::Ok(Arc::new(config))
    };
    let unusable = |error| UnusableTlsSecret { name: name.into(), reason: format!("{error:#}") };
    secret.client.get_or_init(|| build().map_err(unusable)).clone().map_err(TlsConfigError::InvalidSecret)
}

/// The TLS configuration of the konnectivity listener. Without a client CA, every client is rejected.
pub fn server(
    settings: &HubSettings,
    mut secrets: Reflector<HubSecret>,
    mut serving: watch::Receiver<Option<Arc<TlsKeyPair>>>,
) -> watch::Receiver<Option<Arc<ServerConfig>>> {
    let (settings, tls) = (settings.konnectivity.clone(), settings.tls_config.clone());
    let (sender, receiver) = watch::channel(None);
    spawn("konnectivity TLS", async move {
        let mut last_inputs = None;
        loop {
            let serving_now = latest(&mut serving);
            let inputs =
                secrets.borrow_and_update().synced().map(|secrets| server_pems(&settings, secrets, serving_now));
            if inputs != last_inputs {
                let config = inputs.clone().map(|inputs| server_config(&tls, inputs?));
                let config = config
                    .transpose()
                    .inspect_err(|error| tracing::warn!("rejecting all konnectivity clients: {error:#}"));
                sender.send_replace(config.unwrap_or_default());
                last_inputs = inputs;
            }
            tokio::select! {
                () = changed(&mut secrets) => {}
                () = changed(&mut serving) => {}
            }
        }
    });
    receiver
}

/// The client CA, the serving chain and its key.
type ServerPems = [Option<String>; 3];

fn server_pems(
    settings: &Konnectivity,
    secrets: &ObjectMap<HubSecret>,
    serving: Option<Arc<TlsKeyPair>>,
) -> Result<ServerPems, TlsConfigError> {
    let name = settings.client_ca_secret.as_deref().ok_or(TlsConfigError::NoClientCa)?;
    let ca = tls_secret(secrets, name)?.ca.clone();
    match &settings.serving_secret {
        Some(name) => tls_secret(secrets, name).map(|secret| [ca, secret.certificate.clone(), secret.key.clone()]),
        None => {
            let serving = serving.ok_or(TlsConfigError::NoServingCertificate)?;
            Ok([ca, Some(serving.chain_pem.clone()), Some(serving.key_pem.clone())])
        }
    }
}

fn server_config(tls: &TlsConfig, [ca, certificate, key]: ServerPems) -> anyhow::Result<Arc<ServerConfig>> {
    let roots = roots(ca.as_ref()).context("cannot use konnectivity.clientCASecret")?;
    let identity = identity(certificate.as_ref(), key.as_ref()).context("cannot use konnectivity.servingSecret")?;
    let config = server_builder(tls)?
        .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots.store(), provider()).build()?)
        .with_cert_resolver(identity.resolver());
    Ok(Arc::new(config))
}
