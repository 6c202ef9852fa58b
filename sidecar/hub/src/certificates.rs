//! A replica's own certificates. It issues them itself, and their keys are never stored.

use std::{sync::Arc, time::SystemTime};

use spokegate_api::settings::HubSettings;
use spokegate_k8s::reflector::{ObjectMap, Reflector};
use spokegate_pki::{
    credentials::MtlsCredentials,
    issue::{IssuedCertificate, LeafSpec, PrivateKey},
    mtls::{PeerVerifier, TlsIdentity, TrustRoots},
};
use spokegate_storage::{
    fleet_ca::{self, FleetCa},
    hub_secret::{HubSecret, HubSecretContent},
};
use spokegate_supervisor::{
    backoff::Backoff,
    channel::{changed, publish},
    clock::sleep_until,
};
use spokegate_tunnel::HubTls;
use spokegate_types::names::Role;
use tokio::sync::watch;

use crate::{
    fleet::{admission::Admission, index::Roster},
    metrics::Metrics,
};

/// What the leader needs to sign for agents and to speak to them.
pub struct Office {
    pub ca: Arc<FleetCa>,
    pub admission: Admission,
    pub control: TlsIdentity,
}

pub struct Leaves {
    pub settings: Arc<HubSettings>,
    pub secrets: Reflector<HubSecret>,
    pub roster: watch::Receiver<Option<Arc<Roster>>>,
    pub metrics: Metrics,
    pub office: watch::Sender<Option<Arc<Office>>>,
    pub tls: watch::Sender<Option<Arc<HubTls>>>,
    pub credentials: watch::Sender<Option<Arc<MtlsCredentials>>>,
    pub fleet_trust: watch::Sender<Option<Arc<String>>>,
    /// Why there are no certificates.
    pub readiness: watch::Sender<Result<(), String>>,
}

/// The stored CA, or what is wrong with its Secret.
pub fn stored_ca(secrets: &ObjectMap<HubSecret>) -> Result<Arc<FleetCa>, String> {
    let why = match secrets.get(fleet_ca::NAME).map(|record| &record.content) {
        Some(HubSecretContent::FleetCa { state: Ok(state), .. }) => return Ok(state.clone()),
        Some(HubSecretContent::FleetCa { state: Err(why), .. }) => why,
        _ => "is missing",
    };
    Err(format!("the Secret {} {why}", fleet_ca::NAME))
}

pub const CA_ADVICE: &str =
    "restore it from a backup, or run `spokegate rotate-ca --force`, after which every cluster must join again";

impl Leaves {
    pub async fn run(mut self) {
        let (mut ca, mut renew_at) = (None::<Arc<FleetCa>>, None);
        let (mut roster, mut backoff) = (self.roster.clone(), Backoff::for_api_server());
        loop {
            let stored = self.secrets.borrow_and_update().synced().map(stored_ca);
            let has_history = roster.borrow_and_update().as_ref().is_some_and(|roster| roster.has_history);
            self.metrics.ca_unusable.set(matches!(stored, Some(Err(_))).into());
            match stored {
                Some(Ok(stored)) => {
                    self.metrics.rotating.set(stored.rotation.is_some().into());
                    let differs = |held: &Arc<FleetCa>| {
                        **held != *stored
                            && (&held.signer, held.trust(), &held.retired)
                                != (&stored.signer, stored.trust(), &stored.retired)
                    };
                    if ca.as_ref().is_none_or(differs) {
                        renew_at = Some(SystemTime::UNIX_EPOCH);
                    }
                    ca = Some(stored);
                }
                Some(Err(why)) if ca.is_none() => {
                    let next = if has_history { CA_ADVICE } else { "the leading replica makes a missing one" };
                    publish(&self.readiness, Err(format!("{why}; {next}")));
                }
                // The last good CA stays in force.
                _ => {}
            }
            if let Some(ca) = ca.as_ref().filter(|_| renew_at.is_some_and(|at| at <= SystemTime::now())) {
                let issued = self.issue(ca).map_err(|why| format!("cannot issue the hub's certificates: {why:#}"));
                // A leaf that the CA's end cuts to nothing would be due again at once.
                renew_at = Some(backoff.next_deadline().max(*issued.as_ref().unwrap_or(&SystemTime::UNIX_EPOCH)));
                publish(&self.readiness, issued.map(|_| backoff.reset()));
            }
            tokio::select! {
                () = changed(&mut self.secrets) => {}
                () = changed(&mut roster), if ca.is_none() => {}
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
        // The links let an agent that slept through rotations reach the one CA that it knows.
        let control = TlsIdentity::new([&control].into_iter().chain(ca.cross_certificates()), &control_key)?;
        let office = Arc::new(Office { ca: ca.clone(), admission: Admission::new(ca), control });

        let peer = TlsIdentity::new([&peer], &peer_key)?;
        let replica =
            PeerVerifier::hub(Role::HubPeer, TrustRoots::new(&trust), "the replicas hold different fleet CAs");
        let (judge, roster) = (office.clone(), self.roster.clone());
        let tls = HubTls {
            // `identify` judges the chain, after the handshake, when the agent can be told why it fails.
            tunnels: Arc::new(office.control.server_config(PeerVerifier::from_fn(|_| Ok(())))?),
            peer_server: Arc::new(peer.server_config(replica.clone())?),
            peer_client: Arc::new(peer.client_config(replica)?),
            identify: Arc::new(move |chain| {
                let roster = roster.borrow().clone().ok_or("the hub has not read its Spokes yet")?;
                judge.admission.identify(&roster, chain, SystemTime::now())
            }),
        };
        self.tls.send_replace(Some(Arc::new(tls)));
        self.office.send_replace(Some(office));
        self.credentials.send_replace(Some(Arc::new(MtlsCredentials::new(&data, &data_key, &trust))));
        publish(&self.fleet_trust, Some(Arc::new(ca.known_cas().iter().map(IssuedCertificate::pem).collect())));
        self.metrics.issued("hub");
        self.metrics.expiry.set("hub", Some(data.not_after));
        self.metrics.expiry.set("ca", Some(ca.signer.certificate().not_after));
        Ok(data.renew_at())
    }
}
