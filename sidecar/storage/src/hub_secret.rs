//! The Secrets of the hub namespace for the fleet CA, enrolments, pending joins and TLS.

use std::{
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use spokegate_api::{
    Address,
    format::{self, FormatError},
    secret::text,
    spoke::{REJOIN_ANNOTATION, Spoke},
};
use spokegate_pki::issue::IssuedCertificate;
use spokegate_types::names::{ClusterName, EnrolmentId};

use crate::{
    enrolment::Enrolment,
    fleet_ca::{self, FleetCa, ROTATE_ANNOTATION, RotationRequest, STATE_KEY},
    join_bundle::{self, BUNDLE_KEY, JoinBundle},
};

/// The kind of a hub-managed Secret: `fleet-ca`, `enrolment` or `join`.
pub const KIND_LABEL: &str = "spokegate.io/kind";
const CLUSTER_LABEL: &str = "spokegate.io/cluster";
/// On Secrets that cannot be regenerated.
pub const BACKUP_LABEL: &str = "spokegate.io/backup";
/// No cluster name holds a dot, so no join Secret can have such a name.
const ENROLMENT_PREFIX: &str = "spokegate-enrolment.";
const ENROLMENT_KEY: &str = "enrolment.json";

/// An unused join bundle, without its key.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingJoin {
    pub id: EnrolmentId,
    pub certificate: IssuedCertificate,
    pub addresses: Vec<Address>,
    pub rejoin_request: Option<String>,
    pub spoke_uid: String,
}

/// The keys of a TLS Secret that the user supplies: a fleet CA, or konnectivity credentials.
#[derive(Default)]
pub struct TlsSecret {
    pub ca: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
    /// Built once, because the tunnel compares configurations by pointer.
    pub client: OnceLock<Result<Arc<rustls::ClientConfig>, UnusableTlsSecret>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use the Secret {name}: {reason}")]
pub struct UnusableTlsSecret {
    pub name: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FleetCaStateError {
    #[error("has no {STATE_KEY}")]
    Missing,
    #[error("has a bad {STATE_KEY}: {0}")]
    Format(FormatError),
}

pub enum HubSecretContent {
    FleetCa {
        state: Result<Arc<FleetCa>, FleetCaStateError>,
        request: Option<RotationRequest>,
    },
    Enrolment(Result<Enrolment, FormatError>),
    /// `None` if it is malformed.
    PendingJoin(Option<PendingJoin>),
    Tls(TlsSecret),
}

pub struct HubSecret {
    pub metadata: ObjectMeta,
    pub content: HubSecretContent,
}

impl PartialEq for HubSecret {
    fn eq(&self, other: &Self) -> bool {
        self.metadata == other.metadata
    }
}

impl HubSecret {
    /// `None` for an unrelated Secret.
    pub fn read(mut secret: Secret) -> Option<Self> {
        let bytes = |key| secret.data.as_ref().and_then(|data| data.get(key)).map(|value| &value.0[..]);
        // An enrolment that has lost its labels has not been deleted.
        let by_name = secret.name_any().starts_with(ENROLMENT_PREFIX).then_some("enrolment");
        let content = match by_name.or(secret.labels().get(KIND_LABEL).map(String::as_str)) {
            _ if secret.name_any() == fleet_ca::NAME => HubSecretContent::FleetCa {
                state: match bytes(STATE_KEY) {
                    Some(state) => FleetCa::read(state).map(Arc::new).map_err(FleetCaStateError::Format),
                    None => Err(FleetCaStateError::Missing),
                },
                request: secret.annotations().get(ROTATE_ANNOTATION).and_then(|value| RotationRequest::parse(value)),
            },
            Some("enrolment") => HubSecretContent::Enrolment(format::read(bytes(ENROLMENT_KEY).unwrap_or_default())),
            Some("join") => HubSecretContent::PendingJoin(PendingJoin::read(&secret)),
            _ => {
                let [ca, certificate, key] = ["ca.crt", "tls.crt", "tls.key"].map(|key| text(&secret, key));
                ca.as_ref().or(certificate.as_ref())?;
                HubSecretContent::Tls(TlsSecret { ca, certificate, key, client: OnceLock::new() })
            }
        };
        secret.metadata.managed_fields = None;
        // `kubectl apply` leaves a copy of the data here, which a later write would preserve.
        secret.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
        Some(Self { metadata: secret.metadata, content })
    }

    pub fn cluster(&self) -> Option<&str> {
        let by_name = self.metadata.name.as_deref().and_then(|name| name.strip_prefix(ENROLMENT_PREFIX));
        by_name.or_else(|| self.metadata.labels.as_ref()?.get(CLUSTER_LABEL).map(String::as_str))
    }

    pub fn enrolment(&self) -> Option<&Enrolment> {
        if let HubSecretContent::Enrolment(Ok(enrolment)) = &self.content { Some(enrolment) } else { None }
    }

    pub fn pending_join(&self) -> Option<&PendingJoin> {
        if let HubSecretContent::PendingJoin(pending_join) = &self.content { pending_join.as_ref() } else { None }
    }

    /// Whether it is left over from a deleted Spoke, given the UID of the current Spoke of that name.
    pub fn is_orphaned(&self, spoke_uid: Option<&str>) -> bool {
        match &self.content {
            HubSecretContent::Enrolment(Ok(enrolment)) => {
                !enrolment.is_restored(self.metadata.uid.as_deref()) && spoke_uid != Some(&enrolment.spoke_uid)
            }
            HubSecretContent::PendingJoin(join) => join.as_ref().is_none_or(|it| spoke_uid != Some(&it.spoke_uid)),
            _ => false,
        }
    }
}

impl PendingJoin {
    fn read(secret: &Secret) -> Option<Self> {
        let bundle = JoinBundle::decode(&text(secret, BUNDLE_KEY)?).ok()?;
        Some(Self {
            id: bundle.enrolment()?.1.clone(),
            certificate: bundle.certificate,
            addresses: bundle.addresses,
            rejoin_request: secret.annotations().get(REJOIN_ANNOTATION).cloned(),
            spoke_uid: secret.owner_references().first()?.uid.clone(),
        })
    }

    pub fn has_expired(&self, now: SystemTime) -> bool {
        now > self.certificate.not_after
    }
}

pub fn enrolment_name(cluster: &ClusterName) -> String {
    format!("{ENROLMENT_PREFIX}{cluster}")
}

/// The cluster whose enrolment or join Secret would have this name.
pub fn cluster_of(secret_name: &str) -> Option<ClusterName> {
    secret_name.strip_prefix(ENROLMENT_PREFIX).or(secret_name.strip_suffix(join_bundle::SECRET_SUFFIX))?.parse().ok()
}

/// An update of `existing`, or a new one.
fn secret(existing: Option<&HubSecret>, name: String, labels: &[(&str, &str)], key: &str, value: Vec<u8>) -> Secret {
    let metadata = existing.map(|existing| existing.metadata.clone()).unwrap_or_default();
    let mut secret = Secret { metadata, data: Some([(key.into(), ByteString(value))].into()), ..Secret::default() };
    secret.metadata.name = Some(name);
    secret.labels_mut().extend(labels.iter().map(|&(label, value)| (label.into(), value.into())));
    secret
}

pub fn fleet_ca_secret(existing: Option<&HubSecret>, state: &FleetCa) -> Secret {
    let labels = [(KIND_LABEL, "fleet-ca"), (BACKUP_LABEL, "true")];
    let mut secret = secret(existing, fleet_ca::NAME.into(), &labels, STATE_KEY, format::write(state));
    secret.annotations_mut().remove(ROTATE_ANNOTATION);
    secret
}

/// It has no ownerReference, since the garbage collector would delete it after a restore.
pub fn enrolment_secret(existing: Option<&HubSecret>, cluster: &ClusterName, enrolment: &Enrolment) -> Secret {
    let labels = [(KIND_LABEL, "enrolment"), (CLUSTER_LABEL, cluster.as_str()), (BACKUP_LABEL, "true")];
    secret(existing, enrolment_name(cluster), &labels, ENROLMENT_KEY, format::write(enrolment))
}

pub fn join_secret(existing: Option<&HubSecret>, cluster: &ClusterName, spoke: &Spoke, bundle: &JoinBundle) -> Secret {
    let labels = [(KIND_LABEL, "join"), (CLUSTER_LABEL, cluster.as_str())];
    let mut secret = secret(existing, join_bundle::secret_name(cluster), &labels, BUNDLE_KEY, bundle.encode().into());
    secret.metadata.owner_references = Some(spoke.owner_ref(&()).into_iter().collect());
    match spoke.annotations().get(REJOIN_ANNOTATION) {
        Some(request) => secret.annotations_mut().insert(REJOIN_ANNOTATION.into(), request.clone()),
        None => secret.annotations_mut().remove(REJOIN_ANNOTATION),
    };
    secret
}
