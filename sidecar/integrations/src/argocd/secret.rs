//! The contents of a cluster Secret. It holds no credential: Argo CD runs `spokegate credential` on its own token.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};
use spokegate_api::{labels, spoke::Spoke};

use crate::publish::{
    Gateway,
    metadata::{Desired, published_for},
};
use crate::publish_settings::ArgoCd;

/// As in the output of `spokegate kubeconfig --argocd`.
pub const NAME_PREFIX: &str = "spokegate-";
const TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";

/// The keys that we write. Others, such as `shard` and `project`, are the user's.
#[derive(Debug, PartialEq)]
pub struct Data {
    pub name: String,
    pub server: String,
    pub config: String,
}

/// What is cached of a Secret in Argo CD's namespace. Nothing secret is.
#[derive(Debug, PartialEq)]
pub enum Stored {
    Own { spoke: String, metadata: Box<ObjectMeta>, data: Data },
    OtherCluster { name: String, server: String },
    Other,
}

impl Stored {
    pub fn read(mut secret: Secret) -> Self {
        let text = |key| {
            let value = secret.data.as_ref().and_then(|data| data.get::<str>(key));
            value.map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned()).unwrap_or_default()
        };
        let (name, server, config) = (text("name"), text("server"), text("config"));
        if let Some(spoke) = published_for(&secret.metadata, NAME_PREFIX).map(String::from) {
            secret.metadata.managed_fields = None;
            Self::Own { spoke, metadata: Box::new(secret.metadata), data: Data { name, server, config } }
        } else if secret.labels().get(TYPE_LABEL).is_some_and(|kind| kind == "cluster") {
            Self::OtherCluster { name, server: server.trim_end_matches('/').into() }
        } else {
            Self::Other
        }
    }
}

impl Data {
    pub fn encoded(&self) -> Value {
        let fields = [("name", &self.name), ("server", &self.server), ("config", &self.config)];
        json!(BTreeMap::from(fields.map(|(key, text)| (key, BASE64_STANDARD.encode(text)))))
    }
}

/// The same for every cluster.
pub fn config(settings: &ArgoCd, gateway: &Gateway) -> String {
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": settings.command,
        "args": ["credential", "--token-file", settings.token_file, "--gateway", gateway.url],
        "provideClusterInfo": true,
    });
    let tls = gateway.ca_data.as_ref().map_or(json!({}), |data| json!({"caData": data}));
    json!({"execProviderConfig": exec, "tlsClientConfig": tls}).to_string()
}

pub fn metadata(settings: &ArgoCd, spoke: &Spoke) -> Desired {
    let mut labels = labels::to_copy(spoke.labels(), &settings.reported_labels);
    labels.insert(TYPE_LABEL.into(), "cluster".into());
    Desired::new(spoke, labels)
}
