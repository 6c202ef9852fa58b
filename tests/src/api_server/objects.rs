//! Reading and writing objects as the cluster's admin. Plain HTTP costs a hundredth of a kubectl run.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{ApiServer, eventually};

/// Longer than any demo is left running.
const TOKEN_SECONDS: u32 = 365 * 24 * 60 * 60;

impl ApiServer {
    pub async fn get(&self, path: impl AsRef<str>) -> Result<Value> {
        self.admin().get(path).send().await?.ok()
    }

    pub async fn create(&self, path: impl AsRef<str>, object: Value) -> Result<Value> {
        self.admin().post(path).json(&object).send().await?.ok()
    }

    /// A JSON merge patch.
    pub async fn patch(&self, path: impl AsRef<str>, patch: Value) -> Result<Value> {
        let call = self.admin().request("PATCH", path).header("content-type", "application/merge-patch+json");
        call.body(patch.to_string()).send().await?.ok()
    }

    /// A 404 counts as success.
    pub async fn delete(&self, path: impl AsRef<str>) -> Result<()> {
        let response = self.admin().request("DELETE", path).send().await?;
        ensure!(matches!(response.status, 200 | 202 | 404), "cannot delete: {response:?}");
        Ok(())
    }

    /// Server-side apply. An object that names no namespace goes to `default`.
    pub async fn apply(&self, object: Value) -> Result<Value> {
        self.apply_at(&self.path_of(&object, "default").await?, &object).await
    }

    pub async fn apply_yaml(&self, manifests: &str) -> Result<()> {
        for object in serde_saphyr::from_multiple::<Value>(manifests)? {
            self.apply(object).await?;
        }
        Ok(())
    }

    pub(crate) async fn apply_at(&self, path: &str, object: &Value) -> Result<Value> {
        let call = self.admin().request("PATCH", format!("{path}?fieldManager=harness&force=true"));
        let response =
            call.header("content-type", "application/apply-patch+yaml").body(object.to_string()).send().await?;
        response.ok().with_context(|| format!("cannot apply {path} on {}", self.name))
    }

    /// The API path of `object`; in `namespace`, if it needs one and names none.
    pub async fn path_of(&self, object: &Value, namespace: &str) -> Result<String> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).with_context(|| format!("no {pointer}"));
        let (version, kind, name) = (text("/apiVersion")?, text("/kind")?, text("/metadata/name")?);
        let root = format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" });
        // A new CRD takes a moment to be served.
        let resource = eventually(&format!("{} serves {kind}", self.name), || self.resource(&root, kind)).await?;
        let plural = resource["name"].as_str().unwrap_or_default();
        Ok(if resource["namespaced"] == true {
            format!("{root}/namespaces/{}/{plural}/{name}", text("/metadata/namespace").unwrap_or(namespace))
        } else {
            format!("{root}/{plural}/{name}")
        })
    }

    async fn resource(&self, root: &str, kind: &str) -> Result<Value> {
        let find = |list: &Value| {
            let matches =
                |each: &&Value| each["kind"] == kind && each["name"].as_str().is_some_and(|name| !name.contains('/'));
            list["resources"].as_array()?.iter().find(matches).cloned()
        };
        if let Some(known) = self.resources.lock().unwrap().get(root).and_then(find) {
            return Ok(known);
        }
        let list = self.get(root).await?;
        let found = find(&list);
        self.resources.lock().unwrap().insert(root.into(), list);
        found.with_context(|| format!("{root} has no {kind}"))
    }

    /// A token of the account, which is created if need be. No audience means the API server's own.
    pub async fn service_account_token(&self, namespace: &str, name: &str, audiences: &[&str]) -> Result<String> {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        self.create_if_missing(&accounts, json!({"metadata": {"name": name}})).await?;
        let request = json!({"spec": {"audiences": audiences, "expirationSeconds": TOKEN_SECONDS}});
        let granted = self.create(format!("{accounts}/{name}/token"), request).await?;
        granted["status"]["token"].as_str().map(Into::into).context("a TokenRequest gave no token")
    }

    pub(super) async fn create_if_missing(&self, path: &str, object: Value) -> Result<()> {
        let response = self.admin().post(path).json(&object).send().await?;
        ensure!(matches!(response.status, 201 | 409), "cannot create in {path} on {}: {response:?}", self.name);
        Ok(())
    }

    /// Gives a `User` or a `Group` a ClusterRole, in one namespace or in all. Returns the binding's path.
    pub async fn bind(&self, namespace: Option<&str>, role: &str, kind: &str, subject: &str) -> Result<String> {
        const RBAC: &str = "rbac.authorization.k8s.io";
        let binding = json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
            "metadata": {"name": format!("{role}-{:.12}", hex::encode(Sha256::digest(format!("{kind} {subject}"))))},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": RBAC, "kind": kind, "name": subject}],
        });
        let path = self.path_of(&binding, namespace.unwrap_or_default()).await?;
        self.apply_at(&path, &binding).await?;
        Ok(path)
    }

    /// An ExternalName Service for a loopback port, with the same Service port.
    pub async fn external_service(&self, namespace: &str, name: &str, port: u16) -> Result<Value> {
        self.apply(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"type": "ExternalName", "externalName": "localhost", "ports": [{"name": "web", "port": port}]},
        }))
        .await
    }
}
