//! The format of the record's Secret: the revocations, and the replicas that enforce exactly those.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use spokegate_api::key_value::{Data, Holder, data_of};

use super::{file::RevocationFile, record::Revocations};
use crate::merged_client_ca::Memory;

const KEY: &str = "revocations.json";
const VERSION: u32 = 1;
const RECOVERY: &str = "run `spokegate restore`, or run `spokegate revoke --new-record` with all that was revoked";
/// It cannot be made again, so a backup by label must find it.
pub const BACKUP_LABEL: (&str, &str) = ("spokegate.io/backup", "true");

/// The record.
pub const SECRET: &str = "spokegate-revocations";

/// Each of its keys holds certificates or CRLs, and is the name of a revocation.
pub const CONFIG_MAP: &str = "spokegate-revoked-certificates";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub revocations: Revocations,
    /// Each replica adds its name and the Unix time. Whoever changes the revocations empties this.
    pub enforced_by: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RecordError {
    #[error("the Secret {SECRET} is damaged; {RECOVERY}")]
    Damaged,
    #[error("the Secret {SECRET} has been deleted; {RECOVERY}")]
    Missing,
    #[error("the Secret {SECRET} is in format {0}, and this release reads format {VERSION}; upgrade Spokegate")]
    Version(u32),
}

impl Record {
    /// `None` if the hub has never had a record.
    pub fn read(stored: Option<&Data>, memory: &Memory) -> Result<Option<Self>, RecordError> {
        match stored {
            None if memory.has_record => Err(RecordError::Missing),
            _ => stored.map(Self::from_data).transpose(),
        }
    }

    pub fn from_data(data: &Data) -> Result<Self, RecordError> {
        let bytes = data.get(KEY).ok_or(RecordError::Damaged)?;
        match serde_json::from_slice::<Versioned<()>>(bytes).map_err(|_| RecordError::Damaged)?.version {
            VERSION => serde_json::from_slice(bytes).map_err(|_| RecordError::Damaged),
            other => Err(RecordError::Version(other)),
        }
    }

    pub fn to_data(&self) -> Data {
        let text = serde_json::to_string(&Versioned { version: VERSION, content: self });
        data_of([(KEY, text.expect("maps with string keys are JSON"))])
    }
}

/// What a hub with these objects enforces, whether or not it has recorded it yet.
pub fn read_all(
    record: Option<&Secret>,
    config_map: Option<&ConfigMap>,
    merged_client_ca: Option<&Secret>,
) -> Result<Revocations, RecordError> {
    let memory = merged_client_ca.and_then(|secret| Memory::from_data(&secret.data())).unwrap_or_default();
    let mut revocations = Record::read(record.map(Holder::data).as_ref(), &memory)?.unwrap_or_default().revocations;
    revocations.import(&memory.revoked);
    for (name, bytes) in config_map.map(Holder::data).unwrap_or_default() {
        revocations.add(&name, &(&RevocationFile::read(&bytes)).into());
    }
    revocations.drop_expired(SystemTime::now());
    Ok(revocations)
}

/// The record to write over `stored`, or a new one. No replica has confirmed it.
pub fn to_secret(revocations: &Revocations, stored: Option<&Secret>) -> Secret {
    let mut secret = stored.cloned().unwrap_or_default();
    secret.metadata.name = Some(SECRET.into());
    secret.labels_mut().insert(BACKUP_LABEL.0.into(), BACKUP_LABEL.1.into());
    secret.set_data(Record { revocations: revocations.clone(), enforced_by: BTreeMap::new() }.to_data());
    secret
}

/// The names of the pods that enforce this version of the record.
pub fn enforcing_replicas(record: &Secret) -> Result<BTreeSet<String>, RecordError> {
    Ok(Record::from_data(&record.data())?.enforced_by.into_keys().collect())
}
