//! A client for the hub's API server, with kubectl's kubeconfig loading rules.

use std::{
    env,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::ConfigMap};
use kube::{
    Api, Client, Config, Resource,
    api::ListParams,
    client::AuthError,
    config::{Cluster, KubeConfigOptions, Kubeconfig},
};
use serde_json::json;
use spokegate_api::{spoke::Spoke, token_file};

use crate::{
    options::Options,
    terminal::{progress, sanitize},
};

/// Twice the time that the gateway may take to report a cluster offline.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Hub {
    pub config: Config,
    pub namespace: String,
    /// The hub context's cluster entry and user name.
    pub cluster: Cluster,
    pub user: String,
    /// The file that kubectl would write to.
    pub first_file: Option<PathBuf>,
    /// All the files that kubectl would read, if they existed.
    listed: Vec<PathBuf>,
    /// Each new client runs the user's exec plugin again.
    client: OnceLock<Client>,
}

impl Hub {
    pub async fn load(options: &Options) -> Result<Self> {
        let listed = kubeconfig_paths(options);
        let (mut files, last_path) = (listed.clone(), listed.last().cloned());
        // kubectl skips a missing file, unless `--kubeconfig` names it.
        files.retain(|file| options.kubeconfig.is_some() || file.exists());
        let (config, cluster, user) = if files.is_empty() {
            let config =
                Config::incluster().ok().context("no kubeconfig was found; set KUBECONFIG or pass --kubeconfig")?;
            (config, Cluster::default(), "in-cluster".into())
        } else {
            select(&read_merged(&files)?, options).await?
        };
        let (namespace, first_file) = (options.namespace.clone(), files.first().cloned().or(last_path));
        Ok(Self { config, namespace, cluster, user, first_file, listed, client: OnceLock::new() })
    }

    /// The other files of `KUBECONFIG`, merged. Empty if `file` is not in `KUBECONFIG`.
    pub fn other_kubeconfigs(&self, file: &Path) -> Result<Kubeconfig> {
        let canonical = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let (same, mut others): (Vec<_>, Vec<_>) =
            self.listed.iter().cloned().partition(|it| canonical(it) == canonical(file));
        others.retain(|other| !same.is_empty() && other.exists());
        read_merged(&others)
    }

    pub fn client(&self) -> Result<Client> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let client = connect(self.config.clone())?;
        Ok(self.client.get_or_init(|| client).clone())
    }

    pub fn namespaced<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Result<Api<K>> {
        Ok(Api::namespaced(self.client()?, &self.namespace))
    }

    /// A config for `server` with the hub context's credential, and the proxy that kubectl would use for it.
    pub async fn config_for(&self, server: &str) -> Result<Config> {
        let kubeconfig = serde_json::from_value(json!({
            "clusters": [{"name": "other", "cluster": {"server": server, "proxy-url": self.cluster.proxy_url}}],
            "contexts": [{"name": "other", "context": {"cluster": "other"}}],
            "current-context": "other",
        }))?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.auth_info = self.config.auth_info.clone();
        Ok(config)
    }

    pub async fn spokes(&self, selector: Option<&str>) -> Result<Vec<Spoke>> {
        let (api, params) = (Api::<Spoke>::all(self.client()?), ListParams::default().labels(selector.unwrap_or("")));
        let listed = self.request(api.list(&params)).await;
        if listed.as_ref().err().and_then(status_code) == Some(404) {
            bail!("{} has no Spokes: is this the hub, with its chart installed?", self.config.cluster_url);
        }
        Ok(listed.context("cannot list Spokes")?.items)
    }

    /// One call to the hub's API server, with progress and a deadline.
    pub async fn request<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let url = &self.config.cluster_url;
        match progress("Asking the hub", tokio::time::timeout(3 * REQUEST_TIMEOUT, call)).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(kube::Error::Api(status))) => {
                Err(ApiError { code: status.code, message: sanitize(&status.message) }.into())
            }
            Ok(Err(error)) => Err(Unreachable(url.clone(), anyhow!(error).root_cause().to_string()).into()),
            Err(_) => Err(Unreachable(url.clone(), "it does not answer".into()).into()),
        }
    }
}

fn read_merged(files: &[PathBuf]) -> Result<Kubeconfig> {
    let mut merged = Kubeconfig::default();
    for file in files {
        let read = Kubeconfig::read_from(std::path::absolute(file)?).map_err(without_snippet);
        let mut read = read.with_context(|| format!("cannot use the kubeconfig {}", file.display()))?;
        // kubectl writes an empty `current-context`, and treats it as unset when merging.
        read.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(read)?;
    }
    Ok(merged)
}

/// The selected context's client config, cluster entry and user name.
async fn select(merged: &Kubeconfig, options: &Options) -> Result<(Config, Cluster, String)> {
    let name = options.context.clone().filter(|name| !name.is_empty()).or(merged.current_context.clone());
    let name = name.context("the kubeconfig has no current context; pass the hub's with --context")?;
    let context = merged.contexts.iter().find(|context| context.name == name).and_then(|c| c.context.clone());
    let context = context.with_context(|| format!("the kubeconfig has no context {name:?}"))?;
    let cluster = merged.clusters.iter().find(|c| c.name == context.cluster).and_then(|c| c.cluster.clone());
    let cluster = cluster.with_context(|| {
        format!("the context {name:?} names the cluster {:?}, which the kubeconfig does not have", context.cluster)
    })?;
    let selected = KubeConfigOptions { context: Some(name.clone()), ..Default::default() };
    let config = Config::from_custom_kubeconfig(merged.clone(), &selected).await;
    let config = config.with_context(|| format!("cannot use the context {name:?}"))?;
    Ok((config, cluster, context.user.unwrap_or(name)))
}

pub fn connect(mut config: Config) -> Result<Client> {
    config.connect_timeout = Some(REQUEST_TIMEOUT);
    Client::try_from(token_file::trimmed(config)).map_err(|error| match error {
        // kube's messages for these two errors quote the plugin's stdout, which may be a token.
        kube::Error::Auth(AuthError::AuthExecRun { cmd, out }) => {
            let stderr = sanitize(&String::from_utf8_lossy(&out.stderr));
            NoCredential(format!("the exec plugin {cmd} ended with {} {stderr}", out.status).trim_end().into()).into()
        }
        kube::Error::Auth(AuthError::AuthExecParse(_)) => {
            NoCredential("the exec plugin printed no ExecCredential".into()).into()
        }
        kube::Error::Auth(error) => NoCredential(error.to_string()).into(),
        error => anyhow!(error).context("cannot use the hub's context"),
    })
}

/// Keeps a command from writing into a namespace that was mistyped.
pub async fn require_hub(client: &Client, namespace: &str) -> Result<()> {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    match config_maps.get_metadata_opt("spokegate-hub").await {
        Ok(None) => bail!("no hub is installed in the namespace {namespace}; name the hub's with -n"),
        // Later calls need different permissions, and report their own 403.
        Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(()),
        found => found.map(drop).context("cannot reach the hub's API server"),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the hub answers {code}: {message}")]
struct ApiError {
    code: u16,
    message: String,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot reach the hub at {0}: {1}")]
pub struct Unreachable(http::Uri, String);

#[derive(Debug, thiserror::Error)]
#[error("cannot get the credential of the hub's context: {0}")]
pub struct NoCredential(String);

/// The HTTP status code of an API error from [`Hub::request`].
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<ApiError>().map(|refusal| refusal.code)
}

fn kubeconfig_paths(options: &Options) -> Vec<PathBuf> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    match &options.kubeconfig {
        Some(file) => vec![file.clone()],
        None if listed.is_empty() => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        None => listed,
    }
}

/// The YAML parser quotes the lines around an error, which may contain a token.
pub fn without_snippet(error: kube::config::KubeconfigError) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}
