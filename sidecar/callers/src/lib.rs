//! Trust between callers and the gateway: client CAs, OIDC keys and the serving certificate.

mod activity;
mod client_ca;
mod clock;
mod cluster;
mod cluster_token;
mod oidc;
mod serving;
mod socket;
mod sources;

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
pub use client_ca::{ClientTrust, MERGED_SECRET, SOURCE_LABEL, revocation};
pub use cluster_token::ClusterKeys;
use futures::future::BoxFuture;
pub use oidc::IssuerKeys;
use prometheus_client::registry::Registry;
pub use serving::{SERVING_CA_SECRET, ServingCaError, serving_cas, watch_tls_secret};
pub use sources::watch_roots;
use spokegate_pki::KeyedChain;
use spokegate_settings::HubSettings;
use tokio::sync::watch;

/// Returns once Envoy has the newest value of [`Callers::issuers`].
pub type Applied = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

pub struct Inputs {
    pub client: kube::Client,
    pub settings: Arc<HubSettings>,
    /// The name of this pod.
    pub replica: String,
    /// Where to answer the filter.
    pub socket: PathBuf,
    /// The fleet's CAs as PEM. They are kept out of the client trust, which waits for them.
    pub fleet_trust: watch::Receiver<Option<Arc<String>>>,
    pub applied: Applied,
    pub cluster_keys: ClusterKeys,
}

#[derive(Clone)]
pub struct Callers {
    pub serving: watch::Receiver<Option<Arc<KeyedChain>>>,
    pub client_trust: watch::Receiver<Option<Arc<ClientTrust>>>,
    /// In the order of the settings.
    pub issuers: watch::Receiver<Arc<Vec<IssuerKeys>>>,
    /// Why there is no serving certificate.
    pub readiness: watch::Receiver<Result<(), String>>,
}

/// Fails for bad settings, and never because the API server or an issuer is down.
pub fn start(inputs: Inputs, registry: &mut Registry) -> anyhow::Result<Callers> {
    let Inputs { client, settings, replica, socket, fleet_trust, applied, cluster_keys } = inputs;
    let home = cluster::Home::new(&client, &settings.namespace, &replica);
    let issuers = oidc::start(&home, &settings.authentication.jwt, registry)?;
    let serving = serving::start(&home, &settings, registry)?;
    let client_ca =
        client_ca::start(&home, &settings.client_ca.sources, [fleet_trust, serving.own_cas], applied.clone(), registry);
    let activity = activity::start(&home, settings.authentication.expired_stream_grace);
    let handlers =
        socket::Handlers { judge: client_ca.judge, issuers: issuers.clone(), applied, cluster_keys, activity };
    socket::serve(&socket, handlers).with_context(|| format!("cannot listen on {}", socket.display()))?;
    Ok(Callers {
        serving: serving.serving,
        client_trust: client_ca.trust,
        issuers: issuers.keys,
        readiness: serving.readiness,
    })
}
