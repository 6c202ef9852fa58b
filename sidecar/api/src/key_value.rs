//! Secrets and ConfigMaps as maps of keys to bytes.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString, NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};

/// The `data` of a Secret or a ConfigMap.
pub type DataMap = BTreeMap<String, Vec<u8>>;

pub trait NamespacedObject:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Default
    + PartialEq
    + std::fmt::Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl NamespacedObject for Secret {}
impl NamespacedObject for ConfigMap {}
impl NamespacedObject for k8s_openapi::api::core::v1::Service {}

/// A Secret or a ConfigMap.
pub trait KeyValueObject: NamespacedObject {
    fn data(&self) -> DataMap;
    fn set_data(&mut self, data: DataMap);
}

impl KeyValueObject for Secret {
    fn data(&self) -> DataMap {
        self.data.iter().flatten().map(|(key, value)| (key.clone(), value.0.clone())).collect()
    }

    fn set_data(&mut self, data: DataMap) {
        if self.type_.is_none() && data.contains_key("tls.key") {
            self.type_ = Some("kubernetes.io/tls".into());
        }
        self.data = Some(data.into_iter().map(|(key, value)| (key, ByteString(value))).collect());
    }
}

impl KeyValueObject for ConfigMap {
    /// `kubectl create configmap --from-file` puts non-UTF-8 files under `binaryData`.
    fn data(&self) -> DataMap {
        let text = self.data.iter().flatten().map(|(key, value)| (key.clone(), value.clone().into_bytes()));
        text.chain(self.binary_data.iter().flatten().map(|(key, value)| (key.clone(), value.0.clone()))).collect()
    }

    fn set_data(&mut self, data: DataMap) {
        self.data = Some(data.into_iter().map(|(key, value)| (key, String::from_utf8_lossy(&value).into())).collect());
        self.binary_data = None;
    }
}

pub fn data_of<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> DataMap {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into_bytes())).collect()
}
