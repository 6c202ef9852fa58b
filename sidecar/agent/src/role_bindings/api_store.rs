//! The agent's bindings on its API server. It uses only the kinds for which its values give it RBAC.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::rbac::v1::{ClusterRole, RoleBinding};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
};
use spokegate_api::settings::AgentSettings;
use spokegate_k8s::{Reflector, SyncState, WatchSpec, is_forbidden};
use spokegate_supervisor::{any_change, idle};

use super::{
    objects::{Objects, to_cluster_wide},
    store::{Binding, BindingStore, Observed, StoreError, StoredBinding},
};
use crate::listed::{ListedClusterRoleBinding, ListedNamespace, ListedRoleBinding};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Each watch caches only a string that changes with the object, and is absent if its kind is not allowed.
pub struct ApiStore {
    client: Client,
    objects: Objects,
    namespaces: Option<Reflector<String>>,
    role_bindings: Option<Reflector<String>>,
    cluster_role_bindings: Option<Reflector<String>>,
}

impl ApiStore {
    pub fn start(client: &Client, settings: &AgentSettings) -> Self {
        let (objects, allowed) = (Objects(settings.namespace.clone()), settings.access.clone());
        let (selector, is_namespaced) = (objects.selector(), allowed.allows_role_bindings());
        let role_bindings = is_namespaced.then(|| {
            let spec = WatchSpec::labelled(Api::<ListedRoleBinding>::all(client.clone()), &selector);
            spec.optional().reflect_with(|it| it.metadata.resource_version)
        });
        let cluster_role_bindings = (!allowed.cluster_wide_roles.is_empty()).then(|| {
            let spec = WatchSpec::labelled(Api::<ListedClusterRoleBinding>::all(client.clone()), &selector);
            spec.optional().reflect_with(|it| it.metadata.resource_version)
        });
        let usable = move |it: ListedNamespace| {
            it.uid().filter(|_| it.metadata.deletion_timestamp.is_none() && allowed.lists_namespace(&it.name_any()))
        };
        let namespaces =
            is_namespaced.then(|| WatchSpec::all(Api::all(client.clone())).optional().reflect_with(usable));
        Self { client: client.clone(), objects, namespaces, role_bindings, cluster_role_bindings }
    }

    fn namespaced(&self, namespace: &str) -> Api<ListedRoleBinding> {
        Api::namespaced(self.client.clone(), namespace)
    }

    fn cluster_wide(&self) -> Api<ListedClusterRoleBinding> {
        Api::all(self.client.clone())
    }

    async fn namespaces(&self) -> Result<BTreeSet<String>, StoreError> {
        let Some(mut reflector) = self.namespaces.clone() else { return Ok(BTreeSet::new()) };
        let listed = async { reflector.wait_for(|state| !matches!(state, SyncState::Pending)).await.is_ok() };
        let _ = idle(tokio::time::timeout(CALL_TIMEOUT, listed)).await;
        match &*reflector.borrow() {
            SyncState::Synced(namespaces) => Ok(namespaces.keys().cloned().collect()),
            SyncState::Failed(cause) if is_forbidden(cause) => Err(StoreError::Forbidden(cause.clone())),
            SyncState::Failed(cause) => Err(StoreError::Unavailable(cause.clone())),
            SyncState::Pending => Err(no_answer()),
        }
    }

    /// Whether the binding is there. It fails if another object has its name.
    async fn exists(&self, binding: &Binding) -> Result<bool, StoreError> {
        let name = self.objects.name(&binding.policy);
        let object = match &binding.namespace {
            Some(namespace) => call(self.namespaced(namespace).get_opt(&name)).await?.map(RoleBinding::from),
            None => call(self.cluster_wide().get_opt(&name)).await?.map(RoleBinding::from),
        };
        match object.map(|object| self.objects.read(&object)) {
            None => Ok(false),
            Some(Some(stored)) if stored.is_intact && stored.binding == *binding => Ok(true),
            Some(Some(_)) => Err(StoreError::Unavailable(format!("{name} has changed meanwhile"))),
            Some(None) => Err(StoreError::Conflict(match &binding.namespace {
                Some(namespace) => format!("the RoleBinding {namespace}/{name}"),
                None => format!("the ClusterRoleBinding {name}"),
            })),
        }
    }
}

impl BindingStore for ApiStore {
    async fn observe(&self) -> Result<Observed, StoreError> {
        let (params, mut objects) = (ListParams::default().labels(&self.objects.selector()), Vec::new());
        if self.role_bindings.is_some() {
            objects.extend(
                call(Api::<ListedRoleBinding>::all(self.client.clone()).list(&params))
                    .await?
                    .items
                    .into_iter()
                    .map(RoleBinding::from),
            );
        }
        if self.cluster_role_bindings.is_some() {
            objects.extend(call(self.cluster_wide().list(&params)).await?.items.into_iter().map(RoleBinding::from));
        }
        let bindings = objects.iter().filter_map(|object| self.objects.read(object)).collect();
        Ok(Observed { bindings, namespaces: self.namespaces().await? })
    }

    async fn create(&self, binding: &Binding) -> Result<(), StoreError> {
        // A conflict is retried for as long as it lasts, and must not be a write each time.
        if self.exists(binding).await? {
            return Ok(());
        }
        let owner = call(Api::<ClusterRole>::all(self.client.clone()).get(&self.objects.owner_name(binding))).await?;
        let (object, params) = (self.objects.write(binding, owner.uid().unwrap_or_default()), PostParams::default());
        let created = match &binding.namespace {
            Some(namespace) => {
                call(Api::namespaced(self.client.clone(), namespace).create(&params, &object)).await.map(drop)
            }
            None => call(Api::all(self.client.clone()).create(&params, &to_cluster_wide(object))).await.map(drop),
        };
        if created.is_err() && self.exists(binding).await? { Ok(()) } else { created }
    }

    async fn delete(&self, StoredBinding { binding, uid, .. }: &StoredBinding) -> Result<(), StoreError> {
        let preconditions = Preconditions { uid: Some(uid.clone()), resource_version: None };
        let (name, params) = (self.objects.name(&binding.policy), DeleteParams::default().preconditions(preconditions));
        match &binding.namespace {
            Some(namespace) => call(self.namespaced(namespace).delete(&name, &params)).await.map(drop),
            None => call(self.cluster_wide().delete(&name, &params)).await.map(drop),
        }
    }

    async fn changed(&mut self) {
        let watches = [&mut self.namespaces, &mut self.role_bindings, &mut self.cluster_role_bindings];
        any_change(Vec::from_iter(watches.into_iter().flatten())).await;
    }
}

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, StoreError> {
    idle(tokio::time::timeout(CALL_TIMEOUT, request)).await.map_err(|_| no_answer())?.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 403 => StoreError::Forbidden(status.message.clone()),
        kube::Error::Api(status) => StoreError::Unavailable(status.message.clone()),
        error => StoreError::Unavailable(error.to_string()),
    })
}

fn no_answer() -> StoreError {
    StoreError::Unavailable("the API server does not answer".into())
}
