//! A CA made for one test, and a table of whose each certificate is.

use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer},
    server::WebPkiClientVerifier,
};
use spokegate_tunnel::{AgentIdentity, HubTls, TunnelScope};

use super::{id, name};

#[derive(Clone)]
pub struct Pki {
    ca: Arc<CertifiedIssuer<'static, KeyPair>>,
    agents: Arc<Mutex<Vec<(CertificateDer<'static>, AgentIdentity)>>>,
}

fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

impl Pki {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { ca: ca.into(), agents: Arc::default() }
    }

    pub fn pem(&self) -> String {
        self.ca.pem()
    }

    fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.ca.der().clone()).unwrap();
        roots.into()
    }

    fn leaf(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &self.ca).unwrap();
        (vec![leaf.into()], key.into())
    }

    pub fn server(&self, verify_clients: bool) -> Arc<ServerConfig> {
        let verifier = match verify_clients {
            true => WebPkiClientVerifier::builder_with_provider(self.roots(), provider()).build().unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = self.leaf();
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        builder.with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap().into()
    }

    /// Trusts this CA, and shows a leaf of `issuer`.
    pub fn client_of(&self, issuer: &Self, agent: Option<AgentIdentity>) -> Arc<ClientConfig> {
        let (chain, key) = issuer.leaf();
        self.agents.lock().unwrap().extend(agent.map(|agent| (chain[0].clone(), agent)));
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        builder.with_root_certificates(self.roots()).with_client_auth_cert(chain, key).unwrap().into()
    }

    pub fn client(&self) -> Arc<ClientConfig> {
        self.client_of(self, None)
    }

    pub fn agent(&self, cluster: &str, enrolment: u8, scope: TunnelScope) -> Arc<ClientConfig> {
        self.client_of(self, Some(AgentIdentity { cluster: name(cluster), enrolment: id(enrolment), scope }))
    }

    pub fn forget_agents(&self) {
        self.agents.lock().unwrap().clear();
    }

    pub fn hub(&self) -> Arc<HubTls> {
        let agents = self.agents.clone();
        Arc::new(HubTls {
            tunnels: self.server(true),
            peer_server: self.server(true),
            peer_client: self.client(),
            identify: Arc::new(move |chain| {
                let agents = agents.lock().unwrap();
                let found = agents.iter().find(|(leaf, _)| *leaf == chain[0]);
                found.map(|(_, agent)| agent.clone()).ok_or("that is no agent’s certificate".into())
            }),
        })
    }
}
