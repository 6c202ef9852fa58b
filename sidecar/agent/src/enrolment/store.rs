//! Where an agent keeps its key and identity: a Secret that all of its replicas share.

use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, api::PostParams};
use spokegate_api::{secret::text, settings::AgentSettings};
use spokegate_k8s::{SyncState, WatchSpec};
use spokegate_pki::issue::PrivateKey;
use spokegate_storage::join_bundle::BUNDLE_KEY;
use spokegate_supervisor::{changed, publish, spawn_finite};
use tokio::sync::watch;

const PRIVATE_KEY: &str = "tls.key";
/// For an operator to copy into a Spoke.
const PUBLIC_KEY: &str = "public.pem";
const IDENTITY_KEY: &str = "identity.json";

/// The contents of a store, as text that may be malformed.
#[derive(Clone, Default, PartialEq)]
pub struct StoredSecrets {
    pub key: Option<String>,
    pub identity: Option<String>,
    /// The join bundle, which the agent only reads.
    pub bundle: Option<String>,
}

pub trait IdentityStore: Send + Sync + 'static {
    /// `None` until the contents are known.
    fn watch(&self) -> watch::Receiver<Option<Arc<StoredSecrets>>>;

    /// Fails if the key or the identity is no longer as in `expected`.
    fn save(
        &self,
        expected: &StoredSecrets,
        key: &PrivateKey,
        identity: Option<String>,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;
}

pub struct SecretStore {
    api: Api<Secret>,
    name: String,
    contents: watch::Receiver<Option<Arc<StoredSecrets>>>,
}

impl SecretStore {
    pub fn start(client: Client, settings: &AgentSettings) -> Self {
        let api: Api<Secret> = Api::namespaced(client, &settings.namespace);
        let mut own = WatchSpec::named(api.clone(), &settings.identity_secret)
            .reflect_with(|secret| Some(key_and_identity(&secret)));
        let mut join =
            WatchSpec::named(api.clone(), &settings.join_secret).reflect_with(|secret| text(&secret, BUNDLE_KEY));
        let (sender, contents) = watch::channel(None);
        spawn_finite("identity store", async move {
            loop {
                let states = (own.borrow_and_update().single(), join.borrow_and_update().single());
                if let (SyncState::Synced(own), SyncState::Synced(join)) = states {
                    let (key, identity) = own.as_deref().cloned().unwrap_or_default();
                    let bundle = join.as_deref().cloned();
                    publish(&sender, Some(Arc::new(StoredSecrets { key, identity, bundle })));
                }
                tokio::select! {
                    () = changed(&mut own) => {}
                    () = changed(&mut join) => {}
                    () = sender.closed() => return,
                }
            }
        });
        Self { api, name: settings.identity_secret.clone(), contents }
    }
}

fn key_and_identity(secret: &Secret) -> (Option<String>, Option<String>) {
    (text(secret, PRIVATE_KEY).filter(|key| !key.trim().is_empty()), text(secret, IDENTITY_KEY))
}

impl IdentityStore for SecretStore {
    fn watch(&self) -> watch::Receiver<Option<Arc<StoredSecrets>>> {
        self.contents.clone()
    }

    async fn save(&self, expected: &StoredSecrets, key: &PrivateKey, identity: Option<String>) -> anyhow::Result<()> {
        let failure = || format!("cannot write the Secret {}", self.name);
        let mut secret = self.api.get_opt(&self.name).await.with_context(failure)?.unwrap_or_default();
        anyhow::ensure!(
            key_and_identity(&secret) == (expected.key.clone(), expected.identity.clone()),
            "another replica wrote first"
        );
        let data = secret.data.get_or_insert_default();
        data.insert(PRIVATE_KEY.into(), ByteString(expected.key.clone().unwrap_or_else(|| key.pem()).into()));
        data.insert(PUBLIC_KEY.into(), ByteString(key.public().pem().into()));
        match identity {
            Some(identity) => data.insert(IDENTITY_KEY.into(), ByteString(identity.into())),
            None => data.remove(IDENTITY_KEY),
        };
        let written = if secret.metadata.name.replace(self.name.clone()).is_some() {
            self.api.replace(&self.name, &PostParams::default(), &secret).await
        } else {
            self.api.create(&PostParams::default(), &secret).await
        };
        written.map(drop).with_context(failure)
    }
}
