//! The hub's API server, found as kubectl finds it.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Config,
    api::ListParams,
    config::{Cluster, KubeConfigOptions, Kubeconfig},
};
use spokegate_membership::spoke::Spoke;

use super::{
    Options,
    terminal::{printable, progress},
};

/// Twice what the gateway may take to say that a cluster is offline.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub struct Hub {
    pub config: Config,
    pub namespace: String,
    /// The kubeconfig's entry for the hub, and its name for the user.
    pub cluster: Cluster,
    pub user: String,
    /// The file that kubectl would write to.
    pub first_file: Option<PathBuf>,
}

impl Hub {
    pub async fn load(options: &Options) -> Result<Self> {
        let candidates = candidates(options);
        // kubectl passes over a missing file, unless a flag names it.
        let files: Vec<_> = candidates.iter().filter(|file| options.kubeconfig.is_some() || file.exists()).collect();
        let first_file = files.first().copied().or(candidates.last()).cloned();
        let namespace = options.namespace.clone();
        if files.is_empty() {
            let config =
                Config::incluster().ok().context("no kubeconfig was found; set KUBECONFIG or pass --kubeconfig")?;
            return Ok(Self { config, namespace, cluster: Cluster::default(), user: "in-cluster".into(), first_file });
        }

        let mut merged = Kubeconfig::default();
        for file in files {
            let read = Kubeconfig::read_from(std::path::absolute(file)?).map_err(without_source_text);
            merged = merged.merge(read.with_context(|| format!("cannot use the kubeconfig {}", file.display()))?)?;
        }
        let name = options.context.clone().or(merged.current_context.clone()).filter(|name| !name.is_empty());
        let name = name.context("the kubeconfig has no current context; pass the hub's with --context")?;
        let context = merged.contexts.iter().find(|context| context.name == name).and_then(|c| c.context.clone());
        let context = context.with_context(|| format!("the kubeconfig has no context {name:?}"))?;
        let cluster = merged.clusters.iter().find(|c| c.name == context.cluster).and_then(|c| c.cluster.clone());
        let selection = KubeConfigOptions { context: Some(name.clone()), ..Default::default() };
        let config = Config::from_custom_kubeconfig(merged, &selection).await;
        Ok(Self {
            config: config.with_context(|| format!("cannot use the context {name:?}"))?,
            namespace,
            cluster: cluster.unwrap_or_default(),
            user: context.user.unwrap_or(name),
            first_file,
        })
    }

    pub fn client(&self) -> Result<Client> {
        let mut config = self.config.clone();
        config.connect_timeout = Some(PATIENCE);
        Client::try_from(config).context("cannot use the credential of the hub's context")
    }

    pub async fn spokes(&self, selector: Option<&str>) -> Result<Vec<Spoke>> {
        let (api, selection) =
            (Api::<Spoke>::all(self.client()?), ListParams::default().labels(selector.unwrap_or("")));
        let listed = self.ask(api.list(&selection)).await;
        match listed.as_ref().err().and_then(code) {
            Some(404) => {
                Err(anyhow!("{} has no Spokes: is this the hub, with its chart installed?", self.config.cluster_url))
            }
            _ => Ok(listed.context("cannot list Spokes")?.items),
        }
    }

    /// One call to the hub's API server, with progress and a deadline.
    pub async fn ask<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let url = &self.config.cluster_url;
        match progress("Asking the hub", tokio::time::timeout(3 * PATIENCE, call)).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(kube::Error::Api(status))) => {
                Err(Refusal { code: status.code, message: printable(&status.message) }.into())
            }
            Ok(Err(error)) => Err(Unreachable(url.clone(), anyhow!(error).root_cause().to_string()).into()),
            Err(_) => Err(Unreachable(url.clone(), "it does not answer".into()).into()),
        }
    }
}

/// Keeps a command from writing into a namespace that was mistyped.
pub async fn require_hub(client: &Client, namespace: &str) -> Result<()> {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    match config_maps.get_metadata_opt("spokegate-hub").await {
        Ok(None) => bail!("no hub is installed in the namespace {namespace}; name the hub's with -n"),
        // The calls that follow need other rights than this one, and will say so themselves.
        Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(()),
        found => found.map(drop).context("cannot reach the hub's API server"),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the hub answers {code}: {message}")]
struct Refusal {
    code: u16,
    message: String,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot reach the hub at {0}: {1}")]
pub struct Unreachable(http::Uri, String);

/// The status with which the hub refused a call of [`Hub::ask`].
pub fn code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

fn candidates(options: &Options) -> Vec<PathBuf> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    match &options.kubeconfig {
        Some(file) => vec![file.clone()],
        None if listed.is_empty() => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        None => listed,
    }
}

/// The YAML parser quotes the lines around a fault, and those may hold a token.
pub fn without_source_text(error: kube::config::KubeconfigError) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}
