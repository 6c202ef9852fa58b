//! Simulated agents: the real enrolment, control and tunnel code, many to a process.
//!
//! A store in memory stands in for each cluster's API server, and one small server for their Envoys.

use std::{collections::HashMap, convert::Infallible, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prometheus_client::registry::Registry;
use spokegate_agent::enrolment::{
    reconciler::{EnrolmentHandle, EnrolmentInputs, start_enrolment},
    store::{IdentityStore, StoredSecrets},
};
use spokegate_agent::role_bindings;
use spokegate_api::{
    AgentInfo,
    settings::{AgentSettings, AllowedRoles, Proxy},
};
use spokegate_k8s::SyncState;
use spokegate_pki::issue::PrivateKey;
use spokegate_storage::join_bundle::JoinBundle;
use spokegate_tests::{Credential, full};
use spokegate_types::config::Capability;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::LazyConfigAcceptor;

use crate::{
    access_policy::{MemoryBindings, ROLE},
    pods,
};

struct MemoryStore(watch::Sender<Option<Arc<StoredSecrets>>>);

impl IdentityStore for MemoryStore {
    fn watch(&self) -> watch::Receiver<Option<Arc<StoredSecrets>>> {
        self.0.subscribe()
    }

    async fn save(&self, expected: &StoredSecrets, key: &PrivateKey, identity: Option<String>) -> Result<()> {
        ensure!(self.0.borrow().as_deref() == Some(expected), "the store has changed");
        self.0.send_replace(Some(Arc::new(StoredSecrets {
            key: Some(key.pem()),
            identity,
            bundle: expected.bundle.clone(),
        })));
        Ok(())
    }
}

/// Runs an agent for each line of `bundles`, for ever. Their sockets are beside that file.
pub async fn run(bundles: &Path) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut agents = HashMap::new();
    for text in std::fs::read_to_string(bundles)?.lines() {
        let cluster = JoinBundle::decode(text)?.enrolment().context("no join certificate")?.0.clone();
        let proxy = Proxy { no_proxy: Some("*".into()), ..Proxy::default() };
        let info =
            AgentInfo::new(cluster.as_str().parse()?, &[Capability::BuiltInNames, Capability::AccessGroups], None);
        let access = AllowedRoles { cluster_wide_roles: vec![ROLE.into()], ..AllowedRoles::default() };
        let settings =
            Arc::new(AgentSettings { cluster_name: cluster.to_string(), proxy, access, ..AgentSettings::default() });
        let inputs = EnrolmentInputs {
            info: watch::channel(SyncState::Synced(Arc::new(info))).1,
            store: MemoryStore(watch::Sender::new(Some(Arc::new(StoredSecrets {
                bundle: Some(text.into()),
                ..StoredSecrets::default()
            })))),
            roles: role_bindings::start(settings.clone(), MemoryBindings::default()),
            settings,
            control: bundles.with_file_name(format!("{cluster}.sock")),
            data: listener.local_addr()?,
            service_policy: watch::Sender::new(None),
            resolved: watch::channel(Arc::default()).1,
            readiness_check: Arc::new(|| Box::pin(async { Ok(()) })),
            api_server: watch::channel(Ok(())).1,
            join_tokens: None,
            raw: Arc::new(|_| Box::pin(async { Err("a simulated agent has no cluster".into()) })),
        };
        agents.insert(cluster.service_proxy_host(), start_enrolment(inputs, &mut Registry::default())?);
    }
    let agents = Arc::new(agents);
    loop {
        tokio::spawn(serve(listener.accept().await?.0, agents.clone()));
    }
}

/// Serves pods. To any other request it responds with the host from the SNI, so that a misrouted request is detected.
async fn serve(stream: TcpStream, agents: Arc<HashMap<String, EnrolmentHandle>>) -> Result<()> {
    stream.set_nodelay(true)?;
    let start = LazyConfigAcceptor::new(Default::default(), stream).await?;
    let host = start.client_hello().server_name().and_then(|name| name.split_once('.')).context("no SNI")?.1.to_owned();
    let credentials =
        agents.get(&host).and_then(|agent| agent.credentials.borrow().clone()).context("no such agent")?;
    let (chain, key) =
        Credential { chain_pem: credentials.chain_pem.clone(), key_pem: credentials.key_pem.clone() }.der()?;
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let mut config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into()];
    let stream = TokioIo::new(start.into_stream(Arc::new(config)).await?);
    let service = service_fn(|request: http::Request<Incoming>| {
        let (uri, host) = (request.uri().clone(), host.clone());
        async move {
            let is_for_pods = uri.path() == pods::PATH;
            Ok::<_, Infallible>(if is_for_pods { pods::respond(&uri).await } else { http::Response::new(full(host)) })
        }
    });
    Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await?)
}
