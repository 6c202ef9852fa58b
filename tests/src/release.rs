//! One chart installed on one API server: its objects are applied, and its pods run as processes.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    Addresses, ApiServer, Chart, Manifests, Pod, Sandbox, Version, api_server::kubeconfig, chart::merge, pod::PodSpec,
};

/// How a chart's objects reach the API server.
#[derive(Clone, Copy)]
pub(crate) enum Installer {
    /// `helm template` and server-side apply, which takes far less CPU.
    Apply,
    Helm,
}

pub(crate) struct ReleaseSpec {
    /// Its pods are `<name>-0`, `<name>-1` and so on.
    pub name: String,
    pub chart: Chart,
    pub version: Version,
    pub installer: Installer,
    pub api: Arc<ApiServer>,
    /// Where its pods reach the API server.
    pub api_address: SocketAddr,
    pub namespace: String,
    pub values: Value,
    pub replicas: usize,
    pub workers: usize,
}

pub struct Release {
    pub namespace: String,
    /// The sidecars' own: that of the chart's ServiceAccount, with its token in `token_file`.
    pub kubeconfig: PathBuf,
    pub token_file: PathBuf,
    /// Where the first pod listens, known before there is one.
    pub first_addresses: Addresses,
    version: Mutex<Version>,
    state: Mutex<State>,
    spec: ReleaseSpec,
    sandbox: Arc<Sandbox>,
}

#[derive(Default)]
struct State {
    pods: Vec<Arc<Pod>>,
    pods_created: usize,
    values: Value,
    manifests: Manifests,
    fleet_api_env: Vec<(String, String)>,
    /// What an upgrade deletes if it is no longer rendered.
    prunable: Vec<String>,
}

impl Release {
    pub(crate) fn new(sandbox: Arc<Sandbox>, spec: ReleaseSpec) -> Result<Self> {
        let token_file = sandbox.path(&format!("{}.token", spec.name));
        let config = kubeconfig(&spec.name, spec.api_address, &spec.api.ca_file, json!({"tokenFile": token_file}));
        Ok(Self {
            namespace: spec.namespace.clone(),
            kubeconfig: sandbox.file(&format!("{}.kubeconfig", spec.name), config)?,
            token_file,
            first_addresses: Addresses::claim(&sandbox)?,
            version: Mutex::new(spec.version.clone()),
            state: Mutex::new(State { values: spec.values.clone(), ..State::default() }),
            spec,
            sandbox,
        })
    }

    pub fn values(&self) -> Value {
        self.state.lock().unwrap().values.clone()
    }

    pub fn manifests(&self) -> Manifests {
        self.state.lock().unwrap().manifests.clone()
    }

    pub fn version(&self) -> Version {
        self.version.lock().unwrap().clone()
    }

    /// Applies to the next rendering of the chart, and to new pods. Existing pods keep their version.
    pub fn set_version(&self, version: Version) {
        *self.version.lock().unwrap() = version;
    }

    /// Merges `changes` into the values without rendering them.
    pub(crate) fn preset(&self, changes: Value) {
        merge(&mut self.state.lock().unwrap().values, changes);
    }

    /// Merges `changes` into the values, renders the chart and applies it. Pods see it at their next start.
    pub async fn configure(&self, changes: Value) -> Result<()> {
        let (api, name) = (&self.spec.api, &self.spec.name);
        let mut values = self.values();
        merge(&mut values, changes.clone());
        api.create_namespace(&self.namespace).await?;
        let manifests = match self.spec.installer {
            Installer::Apply => self.apply(&values).await?,
            Installer::Helm => {
                // After the first time, Helm has the earlier values.
                let given = if self.manifests().objects.is_empty() { &values } else { &changes };
                self.spec.chart.helm_upgrade(&self.version().charts, api, &self.namespace, given).await?
            }
        };

        self.sandbox.file(&format!("{name}.yaml"), manifests.config()?)?;
        self.set_token(&api.service_account_token(&self.namespace, manifests.service_account()?, &[]).await?)?;
        let fleet_api_env = self.fleet_api_env(&manifests).await?;
        let mut state = self.state.lock().unwrap();
        for pod in &state.pods {
            state.fleet_api_env.iter().for_each(|(name, _)| pod.fleet_api.remove_env(name));
            fleet_api_env.iter().for_each(|(name, value)| pod.fleet_api.set_env(name, value));
            state.manifests.env().into_iter().for_each(|(name, _)| pod.sidecar.remove_env(name));
            manifests.env().into_iter().for_each(|(name, value)| pod.sidecar.set_env(name, &value));
        }
        (state.values, state.manifests, state.fleet_api_env) = (values, manifests, fleet_api_env);
        Ok(())
    }

    async fn fleet_api_env(&self, manifests: &Manifests) -> Result<Vec<(String, String)>> {
        let Some(name) = manifests.fleet_api_secret() else { return Ok(Vec::new()) };
        let secret = self.spec.api.get(format!("/api/v1/namespaces/{}/secrets/{name}", self.namespace)).await?;
        let decode =
            |value: &Value| Ok(String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap_or_default())?)?);
        let keys = secret["data"].as_object().into_iter().flatten();
        keys.map(|(key, value)| decode(value).map(|value| (key.clone(), value))).collect()
    }

    async fn apply(&self, values: &Value) -> Result<Manifests> {
        let api = &self.spec.api;
        let manifests = self.spec.chart.render_from(&self.version().charts, &self.namespace, values).await?;
        let mut prunable = Vec::new();
        for object in &manifests.objects {
            let path = api.path_of(object, &self.namespace).await?;
            api.apply_at(&path, object).await?;
            if object["metadata"]["annotations"]["helm.sh/resource-policy"] != "keep" {
                prunable.push(path);
            }
        }
        let before = std::mem::replace(&mut self.state.lock().unwrap().prunable, prunable.clone());
        for path in before.iter().filter(|path| !prunable.contains(path)) {
            api.delete(path).await?;
        }
        Ok(manifests)
    }

    /// Replaces the sidecars' token, as kubelet does.
    pub fn set_token(&self, token: &str) -> Result<()> {
        self.sandbox.file(&format!("{}.token", self.spec.name), token).map(drop)
    }

    /// Configures, and starts or restarts all pods without waiting for readiness.
    pub async fn install(&self, changes: Value) -> Result<()> {
        self.configure(changes).await?;
        while self.pods().len() < self.spec.replicas {
            self.new_pod()?;
        }
        let start = |pod: Arc<Pod>| async move {
            pod.kill();
            pod.start().await
        };
        try_join_all(self.pods().into_iter().map(start)).await.map(drop)
    }

    /// Configures, and restarts the pods one by one, each until it is ready.
    pub async fn upgrade(&self, changes: Value) -> Result<()> {
        self.configure(changes).await?;
        for pod in self.pods() {
            pod.restart().await?;
        }
        Ok(())
    }

    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.state.lock().unwrap().pods.clone()
    }

    pub fn pod(&self, index: usize) -> Arc<Pod> {
        self.pods()[index].clone()
    }

    /// One more replica, ready on return.
    pub async fn add_pod(&self) -> Result<Arc<Pod>> {
        let pod = self.new_pod()?;
        pod.start().await?;
        pod.wait_until_ready().await?;
        Ok(pod)
    }

    /// Stops a replica gracefully, and removes it from the release.
    pub async fn remove_pod(&self, pod: &Pod) -> Result<()> {
        pod.stop().await?;
        self.state.lock().unwrap().pods.retain(|each| each.name != pod.name);
        Ok(())
    }

    pub async fn wait_until_ready(&self) -> Result<()> {
        try_join_all(self.pods().iter().map(|pod| pod.wait_until_ready())).await.map(drop)
    }

    /// A replica that reaches the API server at `address`, not started yet.
    pub fn new_pod_via(&self, address: SocketAddr) -> Result<Arc<Pod>> {
        let (name, user) = (&self.spec.name, json!({"tokenFile": self.token_file}));
        let config = kubeconfig(name, address, &self.spec.api.ca_file, user);
        self.new_pod_with(&self.sandbox.file(&format!("{name}-{}.kubeconfig", address.port()), config)?)
    }

    fn new_pod(&self) -> Result<Arc<Pod>> {
        self.new_pod_with(&self.kubeconfig)
    }

    fn new_pod_with(&self, kubeconfig: &Path) -> Result<Arc<Pod>> {
        let mut state = self.state.lock().unwrap();
        let spec = PodSpec {
            name: format!("{}-{}", self.spec.name, state.pods_created),
            chart: self.spec.chart,
            version: &self.version(),
            config: &self.sandbox.path(&format!("{}.yaml", self.spec.name)),
            kubeconfig,
            addresses: if state.pods_created == 0 { self.first_addresses } else { Addresses::claim(&self.sandbox)? },
            workers: self.spec.workers,
        };
        let pod = Arc::new(Pod::new(&self.sandbox, spec)?);
        state.manifests.env().into_iter().for_each(|(name, value)| pod.sidecar.set_env(name, &value));
        state.fleet_api_env.iter().for_each(|(name, value)| pod.fleet_api.set_env(name, value));
        state.pods_created += 1;
        state.pods.push(pod.clone());
        Ok(pod)
    }
}
