//! Updates that reach the control server out of order.

use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use spokegate_api::{
    fixtures::{agent, cluster},
    settings::AgentSettings,
};
use spokegate_k8s::SyncState;
use spokegate_pki::issue::PrivateKey;
use spokegate_storage::{
    fixtures::{new_ca, sign},
    fleet_ca::FleetCa,
};
use spokegate_types::names::CONTROL_SERVER_NAME;
use tokio_rustls::TlsConnector;

use super::*;

struct MemoryStore {
    configured: Arc<EnrolmentConfig>,
    snapshot: watch::Sender<Snapshot>,
}

impl IdentityStore for MemoryStore {
    fn watch(&self) -> watch::Receiver<Option<Arc<StoredSecrets>>> {
        watch::channel(self.snapshot.borrow().clone().map(|(stored, _)| stored)).1
    }

    async fn save(&self, _: &StoredSecrets, key: &PrivateKey, identity: Option<String>) -> anyhow::Result<()> {
        let stored = StoredSecrets { identity, ..StoredSecrets::default() };
        let state = AgentState::derive(&self.configured, &stored, &key.pem(), None, SystemTime::now())?;
        self.snapshot.send_replace(Some((Arc::new(stored), Arc::new(state))));
        Ok(())
    }
}

fn update(ca: &FleetCa, digest: &str) -> AgentConfigUpdate {
    let update = AgentConfigUpdate::new(ca, Vec::new(), true, false, serde_json::json!({}));
    AgentConfigUpdate { digest: digest.into(), ..update }
}

async fn enrolled_server(ca: &FleetCa) -> anyhow::Result<Arc<ControlServer<MemoryStore>>> {
    let settings = AgentSettings { cluster_name: cluster().to_string(), ..AgentSettings::default() };
    let (configured, key) = (Arc::new(EnrolmentConfig::new(&settings)?), PrivateKey::generate()?);
    let identity = StoredIdentity {
        certificate: sign(ca, agent(1), &key, SystemTime::now()),
        config: update(ca, "first"),
        previous_addresses: Vec::new(),
        join_issued_at: SystemTime::now(),
        superseded_cas: Vec::new(),
        cluster_uid: None,
    };
    let store = MemoryStore { configured: configured.clone(), snapshot: watch::Sender::new(None) };
    store.save(&StoredSecrets::default(), &key, Some(String::from_utf8(format::write(&identity))?)).await?;
    Ok(Arc::new(ControlServer {
        readiness_check: Arc::new(|| Box::pin(async { Ok(()) })),
        snapshot: store.snapshot.subscribe(),
        join_token: watch::channel(None).1,
        store: Arc::new(store),
        configured,
        info: watch::channel(SyncState::Synced(Arc::default())).1,
        resolved: watch::channel(Arc::default()).1,
        role_report: watch::channel(None).1,
        sessions: 0.into(),
    }))
}

struct Session(SendRequest<Full<Bytes>>);

impl Session {
    async fn open(server: &Arc<ControlServer<MemoryStore>>, ca: &FleetCa) -> anyhow::Result<Self> {
        let key = PrivateKey::generate()?;
        let identity = TlsIdentity::new([&sign(ca, Role::HubControl, &key, SystemTime::now())], &key)?;
        let connector = TlsConnector::from(Arc::new(identity.client_config(PeerVerifier::from_fn(|_| Ok(())))?));
        let (hub, agent) = UnixStream::pair()?;
        let (stream, accepted) =
            tokio::join!(connector.connect(CONTROL_SERVER_NAME.try_into()?, hub), server.handshake(agent));
        spawn_isolated(server.clone().session(accepted?));
        let (sender, connection) = http1::handshake(TokioIo::new(stream?)).await?;
        spawn_isolated(connection);
        Ok(Self(sender))
    }

    async fn request(&mut self, update: Option<&AgentConfigUpdate>) -> anyhow::Result<AgentStatus> {
        let (method, body) = update.map_or((Method::GET, Vec::new()), |update| (Method::PUT, format::write(update)));
        self.0.ready().await?;
        let request = Request::builder().method(method).uri(PATH).body(body.into())?;
        let (head, body) = self.0.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        anyhow::ensure!(head.status.is_success(), "{}", String::from_utf8_lossy(&body));
        Ok(format::read(&body)?)
    }
}

#[tokio::test]
async fn an_update_is_refused_once_a_later_session_or_update_has_overtaken_it() -> anyhow::Result<()> {
    let ca = new_ca();
    let server = enrolled_server(&ca).await?;
    let mut old_leader = Session::open(&server, &ca).await?;
    let version = old_leader.request(None).await?.config_version.map(|version| version.next());
    let [delayed, current] = ["delayed", "current"].map(|digest| AgentConfigUpdate { version, ..update(&ca, digest) });

    // The new leader only reads, so the delayed update's version still fits.
    let mut new_leader = Session::open(&server, &ca).await?;
    new_leader.request(None).await?;
    assert!(old_leader.request(Some(&delayed)).await.unwrap_err().to_string().contains("a later control session"));
    assert_eq!(new_leader.request(None).await?.config_digest.as_deref(), Some("first"));

    new_leader.request(Some(&current)).await?;
    assert!(new_leader.request(Some(&delayed)).await.unwrap_err().to_string().contains("outdated"));
    assert_eq!(new_leader.request(None).await?.config_digest.as_deref(), Some("current"));
    Ok(())
}
