//! One version of an xDS file.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::resources::{FILTER, set_unique_root_id};

/// It has no `Debug`, since it may hold a key or a token.
#[derive(Clone)]
pub struct Version {
    /// What Envoy's `version_text` shows once it has accepted this.
    pub id: Arc<str>,
    /// As JSON text, which takes a fraction of the memory of a `Value`.
    resources: Arc<str>,
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Version {
    pub fn new(name: &str, resources: &Value) -> Self {
        Self::from_json(name, resources.to_string())
    }

    pub fn from_json(name: &str, resources: String) -> Self {
        let id = format!("{name}-{}", hex::encode(&Sha256::digest(&resources)[..8]));
        Self { id: id.into(), resources: resources.into() }
    }

    /// Reads what `to_file` wrote, without building a `Value`. `None` for a file that holds no resources yet.
    pub fn from_file(contents: &[u8]) -> Option<Self> {
        let fields = str::from_utf8(contents).ok()?.strip_prefix(r#"{"version_info":""#)?.strip_suffix('}')?;
        let (id, resources) = fields.split_once(r#"","resources":"#)?;
        serde_json::from_str::<IgnoredAny>(resources).ok()?;
        Some(Self { id: id.into(), resources: resources.into() })
    }

    pub fn to_file(&self, name: &str) -> String {
        let resources = match name {
            FILTER => set_unique_root_id(self.resources()).to_string().into(),
            _ => self.resources.clone(),
        };
        format!(r#"{{"version_info":{},"resources":{resources}}}"#, Value::from(&*self.id))
    }

    pub fn resources(&self) -> Value {
        serde_json::from_str(&self.resources).expect("it is valid JSON")
    }
}
