//! Starts authentication and the serving certificate, which together decide who may connect.

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use prometheus_client::registry::Registry;
use spokegate_api::settings::HubSettings;
use spokegate_authn::{
    activity, callout_server,
    client_ca::{self, ClientTrust},
    cluster_token::ClusterKeys,
    config_applied::ConfigApplied,
    oidc::{self, IssuerKeys},
};
use spokegate_k8s::pod_context;
use spokegate_pki::credentials::TlsKeyPair;
use spokegate_supervisor::readiness::Readiness;
use tokio::sync::watch;

use crate::serving_certificate;

pub struct Inputs {
    pub client: kube::Client,
    pub settings: Arc<HubSettings>,
    /// The name of this pod.
    pub replica: String,
    /// The Unix socket for the filter's callouts.
    pub socket: PathBuf,
    /// The fleet CAs as PEM. They are excluded from the client CA bundle, which is not published until they are known.
    pub fleet_trust: watch::Receiver<Option<Arc<String>>>,
    pub applied: ConfigApplied,
    pub cluster_keys: ClusterKeys,
}

#[derive(Clone)]
pub struct Outputs {
    pub serving: watch::Receiver<Option<Arc<TlsKeyPair>>>,
    pub client_trust: watch::Receiver<Option<Arc<ClientTrust>>>,
    /// In the order of the settings.
    pub issuers: watch::Receiver<Arc<Vec<IssuerKeys>>>,
    /// Why there is no serving certificate.
    pub readiness: Readiness,
}

/// Fails for bad settings, and never because the API server or an issuer is down.
pub fn start(inputs: Inputs, registry: &mut Registry) -> anyhow::Result<Outputs> {
    let Inputs { client, settings, replica, socket, fleet_trust, applied, cluster_keys } = inputs;
    let pod = pod_context::PodContext::new(&client, &settings.namespace, &replica);
    let issuers = oidc::start(&pod, &settings.authentication.jwt, registry)?;
    let serving = serving_certificate::start(&pod, &settings, registry)?;
    let client_ca =
        client_ca::start(&pod, &settings.client_ca.sources, [fleet_trust, serving.own_cas], applied.clone(), registry);
    let activity = activity::start(&pod, settings.authentication.expired_stream_grace);
    let handlers = callout_server::Handlers {
        verifier: client_ca.verifier,
        issuers: issuers.clone(),
        applied,
        cluster_keys,
        activity,
    };
    callout_server::serve(&socket, handlers).with_context(|| format!("cannot listen on {}", socket.display()))?;
    Ok(Outputs {
        serving: serving.serving,
        client_trust: client_ca.trust,
        issuers: issuers.keys,
        readiness: serving.readiness,
    })
}
