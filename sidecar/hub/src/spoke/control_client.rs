//! The hub's end of control: one short session with one agent.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::{Method, Request, header::HOST};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use spokegate_api::{
    agent_info::{AgentInfo, MAX_STATUS_BYTES},
    cluster_uid::WrongCluster,
    format,
    timestamp::unix_seconds,
};
use spokegate_control::messages::{AgentConfigUpdate, AgentStatus, ENROLLED_ALPN, JOIN_ALPN, MAX_CONFIG_BYTES, PATH};
use spokegate_pki::{
    issue::{IssuedCertificate, LeafSpec, PublicKey},
    mtls::PeerVerifier,
};
use spokegate_storage::{enrolment::Enrolment, fleet_ca, hub_secret::enrolment_secret};
use spokegate_tunnel::{DialTarget, TunnelScope};
use spokegate_types::names::{CONTROL_SERVER_NAME, EnrolmentId, Role};
use tokio::sync::watch;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::status::Sighting;
use crate::{
    certificates::Office,
    context::Desk,
    fleet::index::{Member, Roster},
};

/// Room for a few round trips over a satellite link, and for the agent's write of its Secret.
const STEP_TIME: Duration = Duration::from_secs(10);

pub struct Call<'a> {
    pub desk: &'a Desk,
    pub office: &'a Arc<Office>,
    pub roster: &'a watch::Receiver<Option<Arc<Roster>>>,
    pub member: &'a Member,
    pub config: &'a AgentConfigUpdate,
}

impl Call<'_> {
    /// Enrols the agent that holds the Spoke's join bundle or named key, and gives it its certificate.
    pub async fn join(&self) -> anyhow::Result<(EnrolmentId, Sighting)> {
        let mut session = self.open(true).await?;
        let first = session.ask(None).await?;
        let key = PublicKey::from_signing_request(&first.signing_request)?;
        let member = self.member;
        let id = match (&member.key, member.pending_join(), member.enrolment()) {
            (Some(named), _, held) => {
                ensure!(key == *named, "the agent asks for another key than spec.agentPublicKey");
                held.map_or_else(|| rand::random::<[u8; 16]>().into(), |held| held.id.clone())
            }
            (None, Some(pending_join), held) => {
                ensure!(pending_join.certificate == session.shown, "the join bundle has been replaced");
                let is_taken = held.is_some_and(|held| held.id == pending_join.id && held.key != key);
                ensure!(!is_taken, "the join bundle has been used by another agent");
                pending_join.id.clone()
            }
            (None, None, _) => anyhow::bail!("no join is open"),
        };
        // A copy of the agent has its key too, so only a new bundle or a new key replaces the pin.
        let is_same = |held: &&Enrolment| held.key == key && (member.key.is_some() || held.id == id);
        if let Some(held) = member.own_enrolment().filter(is_same) {
            self.check_cluster(held, &first)?;
        }
        if member.enrolment().is_none_or(|held| held.id != id) {
            self.enrol(id.clone(), key.clone(), first.agent.sanitized()).await?;
        }
        let certificate = self.sign(&id, &key)?;
        let report = session
            .ask(Some(&AgentConfigUpdate { certificate: Some(certificate.clone()), ..self.config.clone() }))
            .await?;
        let unready = Some("it has only just been given its certificate".into());
        Ok((id, Sighting { unready, ..self.sighting(report, &certificate)? }))
    }

    /// The conditional write is what makes a bundle good for one key only.
    async fn enrol(&self, id: EnrolmentId, key: PublicKey, agent: AgentInfo) -> anyhow::Result<()> {
        let (member, record) = (self.member, self.member.enrolment_record.as_deref());
        let mut enrolment = Enrolment {
            secret_uid: record.and_then(|record| record.metadata.uid.clone()),
            ..Enrolment::new(id, key, self.office.ca.origin.clone(), &member.spoke, member.own_enrolment())
        };
        enrolment.update_agent_info(agent, SystemTime::now());
        self.desk.write(enrolment_secret(record, &member.name, &enrolment)).await?;
        // The agent dials as soon as it has the certificate, and should find itself known.
        let mut roster = self.roster.clone();
        let is_known = roster.wait_for(|roster| {
            let member = roster.as_ref().and_then(|roster| roster.members.get(&member.name));
            member.and_then(|member| member.enrolment()).is_some_and(|held| held.id == enrolment.id)
        });
        tokio::time::timeout(STEP_TIME, is_known).await.context("the watch has not shown the new enrolment")??;
        Ok(())
    }

    /// Brings a member's orders and certificate up to date. An agent that has both is only read.
    pub async fn visit(&self, enrolment: &Enrolment) -> anyhow::Result<Sighting> {
        let mut session = self.open(false).await?;
        let mut report = session.ask(None).await?;
        self.check_cluster(enrolment, &report)?;
        let (shown, signer) = (&session.shown, self.office.ca.signer.certificate());
        let is_due = SystemTime::now() >= shown.renew_at() || !shown.is_signed_by(signer);
        let renewed = is_due.then(|| self.sign(&enrolment.id, &enrolment.key)).transpose()?;
        if renewed.is_some() || report.config_digest.as_ref() != Some(&self.config.digest) {
            report =
                session.ask(Some(&AgentConfigUpdate { certificate: renewed.clone(), ..self.config.clone() })).await?;
        }
        self.sighting(report, renewed.as_ref().unwrap_or(&session.shown))
    }

    /// Comes before any orders, since an agent takes them as leave to serve in its cluster.
    fn check_cluster(&self, held: &Enrolment, report: &AgentStatus) -> Result<(), WrongCluster> {
        WrongCluster::check(&self.member.name, held.cluster_uid.as_ref(), report.agent.cluster_uid.as_ref())
    }

    fn sign(&self, id: &EnrolmentId, key: &PublicKey) -> anyhow::Result<IssuedCertificate> {
        let role = Role::Agent(self.member.name.clone(), id.clone());
        self.desk.metrics.issued("agent");
        let leaf = LeafSpec::fleet(role, self.desk.settings.certificates.agent_lifetime);
        Ok(self.office.ca.signer.issue(&leaf, key, SystemTime::now())?)
    }

    fn sighting(&self, report: AgentStatus, certificate: &IssuedCertificate) -> anyhow::Result<Sighting> {
        ensure!(report.config_digest.as_ref() == Some(&self.config.digest), "the agent did not take its orders");
        Ok(Sighting {
            version: report.agent_version,
            expiry: certificate.not_after,
            renew_at: certificate.renew_at(),
            issuer: self.office.ca.signer_id(),
            trusted_cas: self.config.trust.iter().map(fleet_ca::id).collect(),
            skew_seconds: unix_seconds(report.clock) - unix_seconds(SystemTime::now()),
            problems: report.problems,
            unready: report.unready,
            agent: report.agent.sanitized(),
        })
    }

    async fn open(&self, joining: bool) -> anyhow::Result<Session> {
        let (office, roster, cluster) = (self.office.clone(), self.roster.clone(), self.member.name.clone());
        let mut config = self.office.control.client_config(PeerVerifier::from_fn(move |chain| {
            let roster = roster.borrow().clone().unwrap_or_default();
            let agent = office.admission.identify(&roster, chain, SystemTime::now())?;
            let is_wanted = agent.cluster == cluster && (agent.scope == TunnelScope::Join) == joining;
            is_wanted.then_some(()).ok_or_else(|| format!("the agent that answers is that of {}", agent.cluster))
        }))?;
        config.alpn_protocols = vec![if joining { JOIN_ALPN } else { ENROLLED_ALPN }.into()];
        self.desk.metrics.control_sessions.inc();
        let open = async {
            let channel = self
                .desk
                .tunnel
                .dial(&self.member.name, if joining { DialTarget::Join } else { DialTarget::Control })
                .await?;
            let stream = TlsConnector::from(Arc::new(config)).connect(CONTROL_SERVER_NAME.try_into()?, channel).await;
            let stream = stream.context("the agent did not complete a TLS handshake (its readiness says why)")?;
            let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).context("no certificate")?;
            let shown = IssuedCertificate::from_der(leaf)?;
            let (sender, connection) =
                http1::Builder::new().max_buf_size(MAX_STATUS_BYTES).handshake(TokioIo::new(stream)).await?;
            Ok(Session { sender, shown, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) })
        };
        tokio::time::timeout(STEP_TIME, open).await.context("the agent does not answer")?
    }
}

struct Session {
    sender: SendRequest<Full<Bytes>>,
    /// The agent's verified leaf.
    shown: IssuedCertificate,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Session {
    async fn ask(&mut self, config: Option<&AgentConfigUpdate>) -> anyhow::Result<AgentStatus> {
        let (method, body) = config.map_or((Method::GET, Vec::new()), |config| (Method::PUT, format::write(config)));
        ensure!(body.len() <= MAX_CONFIG_BYTES, "the agent's orders exceed {MAX_CONFIG_BYTES} bytes");
        let request =
            Request::builder().method(method).uri(PATH).header(HOST, CONTROL_SERVER_NAME).body(body.into())?;
        let exchange = async {
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_STATUS_BYTES).collect().await;
            let body = body.map_err(|why| anyhow!("cannot read the agent's report: {why}"))?.to_bytes();
            ensure!(head.status.is_success(), "the agent answers {}: {}", head.status, String::from_utf8_lossy(&body));
            format::read(&body).context("cannot read the agent's report")
        };
        tokio::time::timeout(STEP_TIME, exchange).await.context("the agent does not answer")?
    }
}
