//! The client of the control channel: one short session with one agent.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, anyhow, ensure};
use bytes::Bytes;
use http::{Method, Request, header::HOST};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use spokegate_api::{AgentInfo, MAX_STATUS_BYTES, WrongCluster, format, timestamp::unix_seconds};
use spokegate_control::{
    messages::{
        AgentConfigUpdate, AgentStatus, ConfigVersion, ENROLLED_ALPN, JOIN_ALPN, MAX_CONFIG_BYTES, PATH, UnreadyReason,
    },
    roles::{MAX_REPORT_BYTES, Roles},
};
use spokegate_pki::{
    issue::{IssuedCertificate, LeafSpec, PublicKey},
    mtls::PeerVerifier,
};
use spokegate_storage::{enrolment::Enrolment, fleet_ca, hub_secret::enrolment_secret};
use spokegate_supervisor::spawn_isolated;
use spokegate_tunnel::{DialTarget, TunnelScope};
use spokegate_types::names::{CONTROL_SERVER_NAME, EnrolmentId, Role};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::{
    agent_config::AgentConfig,
    status::{ObservedAgent, ObservedRoles},
};
use crate::{
    certificates::SigningContext,
    context::Context,
    fleet::{entry::SpokeEntry, index::IndexReceiver},
};

/// Allows for a few round trips over a satellite link, and for the agent to write its Secret.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ControlClient<'a> {
    pub ctx: &'a Context,
    pub signing: &'a Arc<SigningContext>,
    pub index: &'a IndexReceiver,
    pub entry: &'a SpokeEntry,
    pub config: &'a AgentConfig,
    pub roles: &'a Roles,
}

impl ControlClient<'_> {
    /// Enrols the agent that holds the Spoke's join bundle, its `agentPublicKey` or a token of its `agentIssuer`, and issues its certificate.
    pub async fn join(&self) -> anyhow::Result<(EnrolmentId, ObservedAgent)> {
        let mut session = self.open(true).await?;
        let initial_status = session.request(None).await?;
        let key = PublicKey::from_signing_request(&initial_status.signing_request)?;
        let entry = self.entry;
        let id = match (&entry.key, entry.pending_join(), entry.enrolment()) {
            (None, _, existing) if let Some(issuer) = &entry.issuer => {
                ensure!(key == session.peer_certificate.public_key, "the agent asks for another key than it has shown");
                let token = initial_status.join_token.as_ref().map(|token| token.0.as_str());
                self.signing.admission.verify_token(&entry.name, issuer, &key, token, SystemTime::now())?;
                let existing = existing.filter(|existing| existing.key == key);
                existing.map_or_else(|| rand::random::<[u8; 16]>().into(), |existing| existing.id.clone())
            }
            (Some(spec_key), _, existing) => {
                ensure!(key == *spec_key, "the agent asks for another key than spec.agentPublicKey");
                existing.map_or_else(|| rand::random::<[u8; 16]>().into(), |existing| existing.id.clone())
            }
            (None, Some(pending_join), existing) => {
                ensure!(pending_join.certificate == session.peer_certificate, "the join bundle has been replaced");
                let is_taken = existing.is_some_and(|existing| existing.id == pending_join.id && existing.key != key);
                ensure!(!is_taken, "the join bundle has been used by another agent");
                pending_join.id.clone()
            }
            (None, None, _) => anyhow::bail!("no join is open"),
        };
        // A cloned agent has the same key, and a cloned cluster the same issuer. So only a new bundle or a new
        // `agentPublicKey` replaces the pinned cluster UID.
        let is_same = |existing: &&Enrolment| {
            entry.issuer.is_some() || existing.key == key && (entry.key.is_some() || existing.id == id)
        };
        if let Some(existing) = entry.own_enrolment().filter(is_same) {
            self.check_cluster(existing, &initial_status)?;
        }
        if entry.enrolment().is_none_or(|existing| existing.id != id) {
            self.enrol(id.clone(), key.clone(), initial_status.agent.clone().sanitized()).await?;
        }
        let certificate = self.sign(&id, &key)?;
        let status = session.request(Some(self.update(&initial_status, Some(certificate.clone())))).await?;
        let unready = Some((UnreadyReason::Pod, "it has only just been given its certificate".into()));
        Ok((id, ObservedAgent { unready, ..self.observe(status, &certificate)? }))
    }

    /// The conditional write is what limits a join bundle to one key.
    async fn enrol(&self, id: EnrolmentId, key: PublicKey, agent: AgentInfo) -> anyhow::Result<()> {
        let (entry, secret) = (self.entry, self.entry.enrolment_secret.as_deref());
        let mut enrolment = Enrolment {
            secret_uid: secret.and_then(|secret| secret.metadata.uid.clone()),
            ..Enrolment::new(id, key, self.signing.ca.origin.clone(), &entry.spoke, entry.own_enrolment())
        };
        enrolment.update_agent_info(agent, SystemTime::now());
        self.ctx.write_secret(enrolment_secret(secret, &entry.name, &enrolment)).await?;
        // Wait for the index to have the enrolment, since the agent dials as soon as it has the certificate.
        let mut index = self.index.clone();
        let is_indexed = index.wait_for(|index| {
            let entry = index.as_ref().and_then(|index| index.entries.get(&entry.name));
            entry.and_then(|entry| entry.enrolment()).is_some_and(|existing| existing.id == enrolment.id)
        });
        tokio::time::timeout(STEP_TIMEOUT, is_indexed).await.context("the watch has not shown the new enrolment")??;
        Ok(())
    }

    /// Updates an enrolled agent's config and renews its certificate. If both are current, only reads its status.
    pub async fn sync(&self, enrolment: &Enrolment) -> anyhow::Result<ObservedAgent> {
        let mut session = self.open(false).await?;
        let mut status = session.request(None).await?;
        self.check_cluster(enrolment, &status)?;
        let (peer_certificate, signer) = (&session.peer_certificate, self.signing.ca.signer.certificate());
        let is_due = SystemTime::now() >= peer_certificate.renew_at() || !peer_certificate.is_signed_by(signer);
        let renewed = is_due.then(|| self.sign(&enrolment.id, &enrolment.key)).transpose()?;
        if renewed.is_some() || !self.is_applied(&status) {
            status = session.request(Some(self.update(&status, renewed.clone()))).await?;
        }
        self.observe(status, renewed.as_ref().unwrap_or(&session.peer_certificate))
    }

    /// This task runs only while the replica leads (`Leadership::fence`), so it still led after the agent sent `status`.
    /// If a later leader updates the agent before this arrives, the version no longer fits.
    fn update(&self, status: &AgentStatus, certificate: Option<IssuedCertificate>) -> AgentConfigUpdate {
        AgentConfigUpdate {
            version: status.config_version.map(ConfigVersion::next),
            roles: status.roles.as_ref().map(|_| self.roles.clone()).unwrap_or_default(),
            certificate,
            ..self.config.to_update()
        }
    }

    fn is_applied(&self, status: &AgentStatus) -> bool {
        status.config_digest.as_ref() == Some(&self.config.summary.digest)
            && status.roles.as_ref().is_none_or(|held| held.digest == self.roles.digest())
    }

    /// Must precede any config update, since an agent treats one as permission to serve in its cluster.
    fn check_cluster(&self, existing: &Enrolment, status: &AgentStatus) -> Result<(), WrongCluster> {
        WrongCluster::check(&self.entry.name, existing.cluster_uid.as_ref(), status.agent.cluster_uid.as_ref())
    }

    fn sign(&self, id: &EnrolmentId, key: &PublicKey) -> anyhow::Result<IssuedCertificate> {
        let role = Role::Agent(self.entry.name.clone(), id.clone());
        self.ctx.metrics.record_issued("agent");
        let leaf = LeafSpec::fleet(role, self.ctx.settings.certificates.agent_lifetime);
        Ok(self.signing.ca.signer.issue(&leaf, key, SystemTime::now())?)
    }

    fn observe(&self, status: AgentStatus, certificate: &IssuedCertificate) -> anyhow::Result<ObservedAgent> {
        ensure!(self.is_applied(&status), "the agent did not apply its configuration");
        let roles = match status.roles.map(|held| held.report) {
            None => ObservedRoles::Unsupported,
            Some(None) => ObservedRoles::Pending,
            Some(Some(report)) => ObservedRoles::Reported(report.sanitized(|name, id| self.roles.contains(name, id))),
        };
        Ok(ObservedAgent {
            version: status.agent_version,
            expiry: certificate.not_after,
            renew_at: certificate.renew_at(),
            issuer: self.signing.ca.signer_id(),
            trusted_cas: self.config.summary.trust.iter().map(fleet_ca::id).collect(),
            skew_seconds: unix_seconds(status.clock) - unix_seconds(SystemTime::now()),
            problems: status.problems.into_iter().chain(self.config.problem.clone()).collect(),
            unready: status.unready.map(|cause| (status.unready_reason, cause)),
            agent: status.agent.sanitized(),
            roles,
        })
    }

    async fn open(&self, joining: bool) -> anyhow::Result<Session> {
        let (signing, index, cluster) = (self.signing.clone(), self.index.clone(), self.entry.name.clone());
        let is_verified_by_token = joining && self.entry.issuer.is_some();
        let mut config = self.signing.control.client_config(PeerVerifier::from_fn(move |chain| {
            // `join` checks that the token in the agent's status names this certificate's key, before it sends anything.
            if is_verified_by_token {
                return Ok(());
            }
            let index = index.borrow();
            let index = index.as_ref().ok_or("the hub has not read its Spokes yet")?;
            let agent =
                signing.admission.identify(index, chain, SystemTime::now()).map_err(|error| error.to_string())?;
            let is_expected = agent.cluster == cluster && (agent.scope == TunnelScope::Join) == joining;
            is_expected
                .then_some(())
                .ok_or_else(|| format!("the agent that answers is that of {}", agent.cluster).into())
        }))?;
        config.alpn_protocols = vec![if joining { JOIN_ALPN } else { ENROLLED_ALPN }.into()];
        self.ctx.metrics.control_sessions.inc();
        let open = async {
            let target = if joining { DialTarget::Join } else { DialTarget::Control };
            let channel = self.ctx.tunnel.dial(&self.entry.name, target).await?;
            let stream = TlsConnector::from(Arc::new(config)).connect(CONTROL_SERVER_NAME.try_into()?, channel).await;
            let stream = stream.context("the agent did not complete a TLS handshake (its readiness says why)")?;
            let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).context("no certificate")?;
            let peer_certificate = IssuedCertificate::from_der(leaf)?;
            let (sender, connection) =
                http1::Builder::new().max_buf_size(MAX_STATUS_BYTES).handshake(TokioIo::new(stream)).await?;
            Ok(Session { sender, peer_certificate, _connection: AbortOnDropHandle::new(spawn_isolated(connection)) })
        };
        tokio::time::timeout(STEP_TIMEOUT, open).await.context("the agent does not answer")?
    }
}

struct Session {
    sender: SendRequest<Full<Bytes>>,
    /// The agent's verified leaf.
    peer_certificate: IssuedCertificate,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Session {
    async fn request(&mut self, config: Option<AgentConfigUpdate>) -> anyhow::Result<AgentStatus> {
        let (method, body) = config.map_or((Method::GET, Vec::new()), |config| (Method::PUT, format::write(&config)));
        ensure!(body.len() <= MAX_CONFIG_BYTES, "the agent's configuration exceeds {MAX_CONFIG_BYTES} bytes");
        let request =
            Request::builder().method(method).uri(PATH).header(HOST, CONTROL_SERVER_NAME).body(body.into())?;
        let exchange = async {
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_STATUS_BYTES + MAX_REPORT_BYTES).collect().await;
            let body = body.map_err(|error| anyhow!("cannot read the agent's status: {error}"))?.to_bytes();
            ensure!(head.status.is_success(), "the agent answers {}: {}", head.status, String::from_utf8_lossy(&body));
            format::read(&body).context("cannot read the agent's status")
        };
        tokio::time::timeout(STEP_TIMEOUT, exchange).await.context("the agent does not answer")?
    }
}
