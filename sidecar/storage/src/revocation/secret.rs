//! The format of the revocation Secret: the revocations, and the replicas that enforce exactly those.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use spokegate_api::key_value::{DataMap, KeyValueObject, data_of};

use super::{file::RevocationFile, record::Revocations};
use crate::{hub_secret, merged_client_ca::MergedClientCa};

const KEY: &str = "revocations.json";
const VERSION: u32 = 1;
const RECOVERY: &str = "run `spokegate restore`, or run `spokegate revoke --new-record` with all that was revoked";
/// It cannot be regenerated, so a backup by label must find it.
pub const BACKUP_LABEL: (&str, &str) = (hub_secret::BACKUP_LABEL, "true");

pub const SECRET: &str = "spokegate-revocations";

/// Each of its keys holds certificates or CRLs, and is the name of a revocation.
pub const CONFIG_MAP: &str = "spokegate-revoked-certificates";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RevocationState {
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
pub enum RevocationStateError {
    #[error("the Secret {SECRET} is damaged; {RECOVERY}")]
    Malformed,
    #[error("the Secret {SECRET} has been deleted; {RECOVERY}")]
    Missing,
    #[error("the Secret {SECRET} is in format {0}, and this release reads format {VERSION}; upgrade Spokegate")]
    Version(u32),
}

impl RevocationState {
    /// `None` if the hub has never had a revocation Secret.
    pub fn read(stored: Option<&DataMap>, merged_ca: &MergedClientCa) -> Result<Option<Self>, RevocationStateError> {
        match stored {
            None if merged_ca.has_revocation_state => Err(RevocationStateError::Missing),
            _ => stored.map(Self::from_data).transpose(),
        }
    }

    pub fn from_data(data: &DataMap) -> Result<Self, RevocationStateError> {
        let bytes = data.get(KEY).ok_or(RevocationStateError::Malformed)?;
        match serde_json::from_slice::<Versioned<()>>(bytes).map_err(|_| RevocationStateError::Malformed)?.version {
            VERSION => serde_json::from_slice(bytes).map_err(|_| RevocationStateError::Malformed),
            other => Err(RevocationStateError::Version(other)),
        }
    }

    pub fn to_data(&self) -> DataMap {
        let text = serde_json::to_string(&Versioned { version: VERSION, content: self });
        data_of([(KEY, text.expect("maps with string keys are JSON"))])
    }
}

/// What a hub with these objects enforces, whether or not it has stored it yet.
pub fn read_all(
    stored: Option<&Secret>,
    config_map: Option<&ConfigMap>,
    merged_client_ca: Option<&Secret>,
) -> Result<Revocations, RevocationStateError> {
    let merged_ca = merged_client_ca.and_then(|secret| MergedClientCa::from_data(&secret.data())).unwrap_or_default();
    let mut revocations =
        RevocationState::read(stored.map(KeyValueObject::data).as_ref(), &merged_ca)?.unwrap_or_default().revocations;
    revocations.import(&merged_ca.revoked);
    for (name, bytes) in config_map.map(KeyValueObject::data).unwrap_or_default() {
        revocations.add(&name, &(&RevocationFile::read(&bytes)).into());
    }
    revocations.drop_expired(SystemTime::now());
    Ok(revocations)
}

/// An update of `stored`, or a new Secret. No replica has confirmed it.
pub fn to_secret(revocations: &Revocations, stored: Option<&Secret>) -> Secret {
    let mut secret = stored.cloned().unwrap_or_default();
    secret.metadata.name = Some(SECRET.into());
    secret.labels_mut().insert(BACKUP_LABEL.0.into(), BACKUP_LABEL.1.into());
    secret.set_data(RevocationState { revocations: revocations.clone(), enforced_by: BTreeMap::new() }.to_data());
    secret
}

/// The names of the pods that enforce this version of the Secret.
pub fn enforcing_replicas(secret: &Secret) -> Result<BTreeSet<String>, RevocationStateError> {
    Ok(RevocationState::from_data(&secret.data())?.enforced_by.into_keys().collect())
}
