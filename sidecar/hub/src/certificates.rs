//! A replica's own certificates. It issues them itself, and their keys are never stored.

use std::{sync::Arc, time::SystemTime};

use spokegate_api::settings::HubSettings;
use spokegate_k8s::{ObjectMap, Reflector};
use spokegate_pki::{
    credentials::MtlsCredentials,
    issue::{IssuedCertificate, LeafSpec, PrivateKey},
    mtls::{PeerVerifier, TlsIdentity, TrustRoots},
};
use spokegate_storage::{
    fleet_ca::{self, FleetCa},
    hub_secret::{HubSecret, HubSecretContent},
};
use spokegate_supervisor::{Backoff, changed, publish, sleep_until};
use spokegate_tunnel::HubTls;
use spokegate_types::names::{ClusterName, Role};
use tokio::sync::{broadcast, watch};

use crate::{
    agent_issuer::KeyCache,
    fleet::{
        admission::{Admission, AdmissionError},
        index::{FleetIndex, IndexReceiver},
    },
    metrics::Metrics,
};

/// What the leader needs to sign agent certificates and to open control channels.
pub struct SigningContext {
    pub ca: Arc<FleetCa>,
    pub admission: Admission,
    pub control: TlsIdentity,
}

pub struct HubCertificates {
    pub settings: Arc<HubSettings>,
    pub secrets: Reflector<HubSecret>,
    pub index: IndexReceiver,
    pub metrics: Metrics,
    pub issuer_keys: Arc<KeyCache>,
    pub signing: watch::Sender<Option<Arc<SigningContext>>>,
    pub tls: watch::Sender<Option<Arc<HubTls>>>,
    pub credentials: watch::Sender<Option<Arc<MtlsCredentials>>>,
    pub fleet_trust: watch::Sender<Option<Arc<String>>>,
    /// The clusters whose agent was refused for a valid certificate of another enrolment.
    pub stale_agents: broadcast::Sender<ClusterName>,
    /// Why there are no certificates.
    pub readiness: watch::Sender<Result<(), String>>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoredCaError {
    #[error("the Secret {name} is missing", name = fleet_ca::NAME)]
    Missing,
    #[error("the Secret {name} {0}", name = fleet_ca::NAME)]
    Invalid(String),
}

pub fn stored_ca(secrets: &ObjectMap<HubSecret>) -> Result<Arc<FleetCa>, StoredCaError> {
    match secrets.get(fleet_ca::NAME).map(|secret| &secret.content) {
        Some(HubSecretContent::FleetCa { state: Ok(state), .. }) => Ok(state.clone()),
        Some(HubSecretContent::FleetCa { state: Err(error), .. }) => Err(StoredCaError::Invalid(error.to_string())),
        _ => Err(StoredCaError::Missing),
    }
}

pub const CA_RECOVERY_ADVICE: &str =
    "restore it from a backup, or run `spokegate rotate-ca --force`, after which every cluster must join again";

impl HubCertificates {
    pub async fn run(mut self) {
        let (mut ca, mut renew_at) = (None::<Arc<FleetCa>>, None);
        let (mut index, mut backoff) = (self.index.clone(), Backoff::for_api_server());
        loop {
            let stored = self.secrets.borrow_and_update().synced().map(stored_ca);
            index.mark_unchanged();
            self.metrics.ca_unusable.set(matches!(stored, Some(Err(_))).into());
            match stored {
                Some(Ok(stored)) => {
                    self.metrics.rotating.set(stored.rotation.is_some().into());
                    let differs = |current: &Arc<FleetCa>| {
                        **current != *stored
                            && (&current.signer, current.trust(), &current.retired)
                                != (&stored.signer, stored.trust(), &stored.retired)
                    };
                    if ca.as_ref().is_none_or(differs) {
                        renew_at = Some(SystemTime::UNIX_EPOCH);
                    }
                    ca = Some(stored);
                }
                Some(Err(error)) if ca.is_none() => {
                    let had_ca = index.borrow().as_ref().is_some_and(FleetIndex::had_ca);
                    let advice = if had_ca { CA_RECOVERY_ADVICE } else { "the leader creates a missing one" };
                    publish(&self.readiness, Err(format!("{error}; {advice}")));
                }
                // The last valid CA stays in use.
                _ => {}
            }
            if let Some(ca) = ca.as_ref().filter(|_| renew_at.is_some_and(|at| at <= SystemTime::now())) {
                let issued = self.issue(ca).map_err(|error| format!("cannot issue the hub's certificates: {error:#}"));
                // Back off: a leaf that is truncated to the CA's expiry may be due for renewal immediately.
                renew_at = Some(backoff.next_deadline().max(*issued.as_ref().unwrap_or(&SystemTime::UNIX_EPOCH)));
                publish(&self.readiness, issued.map(|_| backoff.reset()));
            }
            tokio::select! {
                () = changed(&mut self.secrets) => {}
                () = changed(&mut index), if ca.is_none() => {}
                () = sleep_until(renew_at) => {}
            }
        }
    }

    /// Returns when to renew.
    fn issue(&self, ca: &Arc<FleetCa>) -> anyhow::Result<SystemTime> {
        let leaf = |role| {
            let (key, leaf) = (PrivateKey::generate()?, LeafSpec::fleet(role, self.settings.certificates.hub_lifetime));
            anyhow::Ok((ca.signer.issue(&leaf, &key.public(), SystemTime::now())?, key))
        };
        let ((data, data_key), (control, control_key), (peer, peer_key)) =
            (leaf(Role::HubData)?, leaf(Role::HubControl)?, leaf(Role::HubPeer)?);
        let trust = ca.trust();
        // With the cross-certificates, an agent that missed rotations can build a chain to the CA that it trusts.
        let control = TlsIdentity::new([&control].into_iter().chain(ca.cross_certificates()), &control_key)?;
        let signing = Arc::new(SigningContext {
            ca: ca.clone(),
            admission: Admission::new(ca, self.issuer_keys.clone()),
            control,
        });

        let peer = TlsIdentity::new([&peer], &peer_key)?;
        let peer_verifier =
            PeerVerifier::hub(Role::HubPeer, TrustRoots::new(&trust), "the replicas hold different fleet CAs");
        let (verifier, index, stale_agents) = (signing.clone(), self.index.clone(), self.stale_agents.clone());
        let tls = HubTls {
            // `identify` verifies the chain after the handshake, so that the agent can be sent the reason for a
            // rejection.
            tunnels: Arc::new(signing.control.server_config(PeerVerifier::from_fn(|_| Ok(())))?),
            peer_server: Arc::new(peer.server_config(peer_verifier.clone())?),
            peer_client: Arc::new(peer.client_config(peer_verifier)?),
            identify: Arc::new(move |chain| {
                let index = index.borrow();
                let index = index.as_ref().ok_or("the hub has not read its Spokes yet")?;
                let identified = verifier.admission.identify(index, chain, SystemTime::now());
                if let Err(AdmissionError::StaleEnrolment(cluster)) = &identified {
                    drop(stale_agents.send(cluster.clone()));
                }
                Ok(identified?)
            }),
        };
        self.tls.send_replace(Some(Arc::new(tls)));
        self.signing.send_replace(Some(signing));
        self.credentials.send_replace(Some(Arc::new(MtlsCredentials::new(&data, &data_key, &trust))));
        publish(&self.fleet_trust, Some(Arc::new(ca.known_cas().iter().map(IssuedCertificate::pem).collect())));
        self.metrics.record_issued("hub");
        self.metrics.expiry.set("hub", Some(data.not_after));
        self.metrics.expiry.set("ca", Some(ca.signer.certificate().not_after));
        Ok(data.renew_at())
    }
}
