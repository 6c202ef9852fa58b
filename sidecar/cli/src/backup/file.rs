//! The backup file. What `kubectl get -o yaml` or `-o json` prints of the same objects is read too.

use std::time::SystemTime;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta, TypeMeta},
};
use serde::Deserialize;
use serde_json::{Value, json};
use spokegate_api::spoke::Spoke;
use spokegate_storage::fleet_ca::ROTATE_ANNOTATION;

use super::objects::{Kind, Objects, parse};

const KIND: &str = "SpokegateBackup";
const VERSION: u64 = 1;
/// The first duplicates the data. The second would trigger another rotation.
const DROPPED_ANNOTATIONS: [&str; 2] = ["kubectl.kubernetes.io/last-applied-configuration", ROTATE_ANNOTATION];

#[derive(Default)]
pub struct Backup {
    pub objects: Objects,
    /// The namespace of the saved hub.
    pub namespace: Option<String>,
}

/// A backup, a List or one object. `metadata` is typed, since kubectl leaves a label such as `12e4567` unquoted.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(default)]
    metadata: ObjectMeta,
    items: Option<Vec<Self>>,
    #[serde(flatten)]
    rest: serde_json::Map<String, Value>,
}

/// No variant quotes the file, which contains private keys.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FileError {
    #[error("it is cut off or damaged near line {0}, or is not a backup in JSON or YAML")]
    Syntax(u64),
    #[error("it is empty")]
    Empty,
    #[error("it is cut off, or is neither a backup nor the output of `kubectl get -o yaml`")]
    NotABackup,
    #[error("it is not in format {VERSION}, the one that this release reads; use the release that wrote it")]
    Version,
    #[error(
        "item {0} lacks the apiVersion and kind of a Spoke, Secret, ConfigMap, Lock, AccessPolicy or \
         ManagedProxyServiceResolver"
    )]
    UnknownItem(usize),
    #[error("item {0} has the name {1:?}, which no Kubernetes object can have")]
    Name(usize, String),
    #[error("its {0} {1:?} is damaged")]
    Malformed(Kind, String),
    #[error("it has a second {0} {1:?} that differs from the first; restore one backup at a time")]
    Duplicate(Kind, String),
    #[error("it has objects of the namespaces {0:?} and {1:?}; give only those of the hub's")]
    Namespaces(String, String),
}

impl Backup {
    /// Adds the object without server-set fields, except the UID, which distinguishes it from a recreated one.
    pub fn add(&mut self, kind: Kind, mut object: DynamicObject) -> Result<(), FileError> {
        let ObjectMeta { name, namespace, uid, labels, mut annotations, .. } = object.metadata;
        annotations.iter_mut().for_each(|all| all.retain(|key, _| !DROPPED_ANNOTATIONS.contains(&key.as_str())));
        annotations.take_if(|all| all.is_empty());
        if let (Some(first), Some(second)) = (&self.namespace, &namespace)
            && first != second
        {
            return Err(FileError::Namespaces(first.clone(), second.clone()));
        }
        self.namespace = self.namespace.take().or(namespace.clone());
        object.metadata = ObjectMeta { name, namespace, uid, labels, annotations, ..ObjectMeta::default() };
        object.data.as_object_mut().map(|fields| fields.remove("status"));

        let is_valid = match kind {
            Kind::Secret => parse::<Secret>(&object).is_some(),
            Kind::ConfigMap => parse::<ConfigMap>(&object).is_some(),
            Kind::Spoke => parse::<Spoke>(&object).is_some(),
            Kind::Resolver | Kind::Lock | Kind::AccessPolicy => object.data["spec"].is_object(),
        };
        if !is_valid {
            return Err(FileError::Malformed(kind, object.name_any()));
        }
        if self.objects.get(kind, &object.name_any()).is_some_and(|first| *first != object) {
            return Err(FileError::Duplicate(kind, object.name_any()));
        }
        self.objects.insert(kind, object);
        Ok(())
    }

    /// Adds the objects of one file.
    pub fn read(&mut self, mut bytes: &[u8]) -> Result<(), FileError> {
        // The default budget is too small for thousands of clusters.
        let options = serde_saphyr::options! { budget: None, strict_booleans: true };
        let documents: Result<Vec<Option<Document>>, _> =
            serde_saphyr::read_with_options(&mut bytes, options).collect();
        let documents = documents.map_err(|error| FileError::Syntax(error.location().map_or(1, |at| at.line())))?;
        if documents.iter().all(Option::is_none) {
            return Err(FileError::Empty);
        }
        let mut items = Vec::new();
        for document in documents.into_iter().flatten() {
            match document.kind.as_deref() {
                None => return Err(FileError::NotABackup),
                Some(KIND) if document.rest.get("version") != Some(&json!(VERSION)) => return Err(FileError::Version),
                Some(KIND | "List") => items.extend(document.items.ok_or(FileError::NotABackup)?),
                Some(_) => items.push(document),
            }
        }
        for (number, Document { api_version, kind, metadata, rest, .. }) in (1..).zip(items) {
            let types = api_version.zip(kind).map(|(api_version, kind)| TypeMeta { api_version, kind });
            let kind = Kind::ALL.into_iter().find(|kind| Some(kind.types()) == types);
            let kind = kind.ok_or(FileError::UnknownItem(number))?;
            let name = metadata.name.clone().unwrap_or_default();
            if name.is_empty() || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.')) {
                return Err(FileError::Name(number, name));
            }
            self.add(kind, DynamicObject { types, metadata, data: rest.into() })?;
        }
        Ok(())
    }

    pub fn to_json(&self, now: SystemTime) -> String {
        let (items, created) = (Vec::from_iter(self.objects.0.values()), humantime::format_rfc3339_seconds(now));
        format!("{:#}\n", json!({"kind": KIND, "version": VERSION, "createdAt": created.to_string(), "items": items}))
    }
}
