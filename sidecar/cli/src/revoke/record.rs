//! Reads and writes the hub's record of revocations, and waits for the replicas to enforce it.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use spokegate_storage::{
    merged_client_ca::MERGED_SECRET,
    revocation::{self, CONFIG_MAP, RevocationStateError, Revocations, SECRET},
};
use tokio::time::Instant;

use crate::{
    client::status_code,
    hub::Hub,
    replicas::{endpoints, is_ready},
    terminal::sanitize,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Each replica writes once after each change, and may make one attempt conflict.
const WRITE_ATTEMPTS: usize = 20;
/// The Secret size limit, less room for the replicas' confirmations.
const MAX_RECORD_BYTES: usize = (1 << 20) - (16 << 10);

/// What to do if the record is damaged or has been deleted.
#[derive(Clone, Copy)]
pub enum OnLostRecord {
    Fail,
    StartEmpty,
}

pub struct RevocationRecord {
    secret: Option<Secret>,
    /// Includes the ConfigMap's revocations, which the hub may not have recorded yet.
    pub revocations: Revocations,
}

impl RevocationRecord {
    pub async fn read(hub: &Hub) -> Result<Self> {
        Self::read_or(hub, OnLostRecord::Fail).await
    }

    async fn read_or(hub: &Hub, on_lost: OnLostRecord) -> Result<Self> {
        let (secrets, config_maps) = (hub.namespaced::<Secret>()?, hub.namespaced::<ConfigMap>()?);
        let reads = async {
            let secret = secrets.get_opt(SECRET).await?;
            Ok((secret, config_maps.get_opt(CONFIG_MAP).await?, secrets.get_opt(MERGED_SECRET).await?))
        };
        let (secret, config_map, merged) = hub.request(reads).await.context("cannot read the revocations")?;
        let read = |record| revocation::read_all(record, config_map.as_ref(), merged.as_ref());
        let empty = revocation::to_secret(&Revocations::default(), None);
        let revocations = match (read(secret.as_ref()), on_lost) {
            (Err(RevocationStateError::Malformed | RevocationStateError::Missing), OnLostRecord::StartEmpty) => {
                read(Some(&empty))?
            }
            (stored, _) => stored?,
        };
        Ok(Self { secret, revocations })
    }

    /// Applies `change` to the latest record. Always writes, so that every replica confirms again.
    pub async fn update<T>(hub: &Hub, on_lost: OnLostRecord, change: impl Fn(&mut Revocations) -> T) -> Result<T> {
        let (api, params) = (hub.namespaced::<Secret>()?, PostParams::default());
        for _ in 0..WRITE_ATTEMPTS {
            let mut record = Self::read_or(hub, on_lost).await?;
            let outcome = change(&mut record.revocations);
            let secret = revocation::to_secret(&record.revocations, record.secret.as_ref());
            ensure!(
                secret.data.iter().flatten().map(|(_, value)| value.0.len()).sum::<usize>() <= MAX_RECORD_BYTES,
                "nothing was changed, since the revocations would not fit in the Secret {SECRET}; undo CRLs that a \
                 later one has replaced, or replace the CA"
            );
            let written = match record.secret {
                Some(_) => hub.request(api.replace(SECRET, &params, &secret)).await,
                None => hub.request(api.create(&params, &secret)).await,
            };
            if written.as_ref().err().and_then(status_code) != Some(409) {
                return written.map(|_| outcome).with_context(|| format!("cannot write the Secret {SECRET}"));
            }
        }
        bail!("the Secret {SECRET} keeps changing; try again")
    }
}

/// Removes `names` from the ConfigMap, or the hub would revoke them again.
pub async fn remove_keys(hub: &Hub, names: &BTreeSet<String>) -> Result<()> {
    let api = hub.namespaced::<ConfigMap>()?;
    let Some(stored) = hub.request(api.get_opt(CONFIG_MAP)).await? else { return Ok(()) };
    let keys =
        stored.data.iter().flat_map(|data| data.keys()).chain(stored.binary_data.iter().flat_map(|it| it.keys()));
    let removed: serde_json::Map<_, _> =
        keys.filter(|key| names.contains(*key)).map(|key| (key.clone(), Value::Null)).collect();
    if !removed.is_empty() {
        let patch = Patch::Merge(json!({"data": removed, "binaryData": removed}));
        let patched = hub.request(api.patch(CONFIG_MAP, &PatchParams::default(), &patch)).await;
        patched.with_context(|| format!("cannot take the key out of the ConfigMap {CONFIG_MAP}"))?;
    }
    Ok(())
}

pub struct Enforcement {
    /// The pods that have confirmed the record.
    pub replicas: BTreeSet<String>,
    /// Unready pods that have not confirmed. They get no new connections.
    pub unready: BTreeSet<String>,
}

/// Returns once every ready replica has confirmed the record, and at least one has.
pub async fn wait_until_enforced(hub: &Hub, timeout: Duration) -> Result<Enforcement> {
    let (api, start) = (hub.namespaced::<Secret>()?, Instant::now());
    let service = hub.settings().await?.proxy_server.peer_service_name;
    loop {
        let endpoints = endpoints(hub, &service).await?;
        let secret = hub.request(api.get_opt(SECRET)).await?;
        let replicas = secret.as_ref().map(revocation::enforcing_replicas).transpose()?.unwrap_or_default();
        let pending = |ready: bool| -> BTreeSet<String> {
            let pods = endpoints.iter().filter(|it| is_ready(it) == ready);
            pods.filter_map(|it| it.target_ref.as_ref()?.name.clone()).filter(|pod| !replicas.contains(pod)).collect()
        };
        let unconfirmed = Vec::from_iter(pending(true));
        if unconfirmed.is_empty() && !replicas.is_empty() {
            return Ok(Enforcement { unready: pending(false), replicas });
        }
        if start.elapsed() >= timeout {
            let pods =
                if unconfirmed.is_empty() { "any hub replica".into() } else { sanitize(&unconfirmed.join(", ")) };
            bail!("no confirmation came from {pods}; check that the hub runs, and is of this release");
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
