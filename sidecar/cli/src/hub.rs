//! The selected kubeconfig context, and calls to its server.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        authentication::v1::{SelfSubjectReview, UserInfo},
        core::v1::ConfigMap,
    },
};
use kube::{
    Api, Client, Resource,
    api::{ListParams, PostParams},
};
use spokegate_api::{Listed, settings::HubSettings, spoke::Spoke};

use crate::{
    client::{Credentials, REQUEST_TIMEOUT, Retry, Unreachable, connect, describe, status_code},
    client_config::{ClientConfig, KubeconfigFiles},
    options::Options,
    terminal::progress,
};

const SETTINGS_CONFIG_MAP: &str = "spokegate-hub";

/// Its server is the hub's API server only once `destination` has said so.
pub struct Hub {
    pub config: ClientConfig,
    pub files: KubeconfigFiles,
    pub credentials: Arc<Credentials>,
    pub namespace: String,
    client: OnceLock<Client>,
}

/// The context of an error in the selected entries, or in their credential.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the context {0:?}")]
pub struct UnusableContext(pub String);

impl Hub {
    pub fn load(options: &Options) -> Result<Self> {
        let files = KubeconfigFiles::find(options.kubeconfig.as_deref());
        let config = ClientConfig::select(&files.load()?, options.context.as_deref())?;
        let credentials = Credentials::new(&config.user, &config.cluster);
        Ok(Self { config, files, credentials, namespace: options.namespace.clone(), client: OnceLock::new() })
    }

    pub fn client(&self) -> Result<Client> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let ClientConfig { server, cluster, context, .. } = &self.config;
        let client = connect(server, cluster, Some(self.credentials.clone()), Retry::WhenAsked);
        let client = client.with_context(|| UnusableContext(context.clone()))?;
        Ok(self.client.get_or_init(|| client).clone())
    }

    pub fn namespaced<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Result<Api<K>> {
        Ok(Api::namespaced(self.client()?, &self.namespace))
    }

    pub async fn spokes(&self, selector: Option<&str>) -> Result<Vec<Spoke>> {
        let (api, params) =
            (Api::<Listed<Spoke>>::all(self.client()?), ListParams::default().labels(selector.unwrap_or("")));
        let list = self.request(api.list(&params)).await.context("cannot list Spokes")?;
        Ok(list.items.into_iter().map(|Listed(spoke)| spoke).collect())
    }

    /// The settings of the installed chart, or the defaults if none is installed.
    pub async fn settings(&self) -> Result<HubSettings> {
        let read = self.request(self.namespaced::<ConfigMap>()?.get_opt(SETTINGS_CONFIG_MAP)).await;
        let text = read.context("cannot read the hub's settings")?.and_then(|it| it.data?.remove("config.yaml"));
        let Some(text) = text else { return Ok(HubSettings::default()) };
        serde_saphyr::from_str(&text).map_err(|error| {
            anyhow!("cannot read the hub's settings ({}); use the CLI of the hub's release", error.without_snippet())
        })
    }

    /// Who the context's user is on the hub.
    pub async fn caller(&self) -> Result<UserInfo> {
        let reviews = Api::<SelfSubjectReview>::all(self.client()?);
        let review = self.request(reviews.create(&PostParams::default(), &SelfSubjectReview::default())).await;
        let status = review.context("cannot create a SelfSubjectReview on the hub")?.status;
        status.and_then(|status| status.user_info).context("the hub's SelfSubjectReview has no user")
    }

    /// Keeps a command from writing into a namespace that was mistyped.
    pub async fn require_namespace(&self) -> Result<()> {
        match self.request(self.namespaced::<ConfigMap>()?.get_metadata_opt(SETTINGS_CONFIG_MAP)).await {
            Ok(None) => bail!("no hub is installed in the namespace {}; name the hub's with -n", self.namespace),
            // Later calls need different permissions, and report their own 403.
            Err(error) if status_code(&error) == Some(403) => Ok(()),
            found => found.map(drop),
        }
    }

    /// One call, with progress and a deadline.
    pub async fn request<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        progress("Asking the hub", self.request_quietly(call)).await
    }

    /// For a caller that shows its own progress.
    pub async fn request_quietly<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let server = &self.config.server;
        match tokio::time::timeout(3 * REQUEST_TIMEOUT, call).await {
            Ok(result) => result.map_err(|error| describe(error, server)),
            Err(_) => Err(Unreachable { server: server.to_string(), cause: "it does not answer".into() }.into()),
        }
    }
}
