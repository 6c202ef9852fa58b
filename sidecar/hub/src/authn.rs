//! Starts authentication and the serving certificate, which together decide who may connect.

use std::{path::Path, sync::Arc};

use prometheus_client::registry::Registry;
use spokegate_api::settings::HubSettings;
use spokegate_authn::{
    activity,
    callout_server::{self, Handlers},
    client_ca::{self, ClientTrust},
    config_applied::ConfigApplied,
    oidc::{self, IssuerKeys},
};
use spokegate_envoy::XdsWriter;
use spokegate_k8s::PodContext;
use spokegate_pki::credentials::TlsKeyPair;
use spokegate_supervisor::Readiness;
use tokio::sync::watch;

use crate::{fleet::start::Fleet, serving_certificate};

pub struct Outputs {
    pub serving: watch::Receiver<Option<Arc<TlsKeyPair>>>,
    /// The CAs of the serving certificate, as PEM.
    pub serving_cas: watch::Receiver<Option<Arc<String>>>,
    pub client_trust: watch::Receiver<Option<Arc<ClientTrust>>>,
    /// In the order of the settings.
    pub issuers: watch::Receiver<Arc<Vec<IssuerKeys>>>,
    /// Why there is no serving certificate.
    pub readiness: Readiness,
}

/// Fails for bad settings, and never because the API server or an issuer is down.
pub fn start(
    pod: &PodContext,
    settings: &HubSettings,
    callout_socket: &Path,
    fleet: Fleet,
    applied: ConfigApplied,
    xds: &XdsWriter,
    registry: &mut Registry,
) -> anyhow::Result<Outputs> {
    let issuers = oidc::start(pod, &settings.authentication.jwt, registry)?;
    let serving = serving_certificate::start(pod, settings, xds.certificate_verdict(), registry)?;
    // These are excluded from the client CA bundle, which is not published until they are known.
    let own_cas = [fleet.fleet_trust.clone(), serving.own_cas];
    let client_ca = client_ca::start(pod, &settings.client_ca.sources, own_cas, applied.clone(), registry);
    let activity = activity::start(pod, settings.authentication.expired_stream_grace);
    let cluster_keys = Arc::new(move |cluster: &str| fleet.signing_keys(cluster));
    let handlers = Handlers { verifier: client_ca.verifier, issuers: issuers.clone(), applied, cluster_keys, activity };
    callout_server::serve(callout_socket, handlers)?;
    Ok(Outputs {
        serving: serving.serving,
        serving_cas: serving.published_cas,
        client_trust: client_ca.trust,
        issuers: issuers.keys,
        readiness: serving.readiness,
    })
}
