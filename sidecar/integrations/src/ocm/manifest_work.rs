//! The ManifestWork that installs an agent, and reports its public key.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};
use spokegate_pki::issue::PublicKey;

use super::{
    agent_chart::{self, IDENTITY_SECRET, Release},
    resources::{ADDON_NAME, WORK, condition, digest, items, text},
};
use crate::object::Object;

pub const WORK_NAME: &str = "addon-spokegate-deploy-0";

const ADDON_LABEL: &str = "open-cluster-management.io/addon-name";
/// It would make the ManifestWork that of another cluster's hosted add-on.
const HOSTED_LABEL: &str = "open-cluster-management.io/addon-namespace";
const SPEC_HASH_ANNOTATION: &str = "open-cluster-management.io/config-spec-hash";
/// The digest of the fleet CAs for which the agent's pods were last replaced.
const CA_ANNOTATION: &str = "spokegate.io/pod-ca-checksum";
const FEEDBACK_NAME: &str = "publicKey";
/// The managed cluster writes the messages and the key. The Spoke's CRD has the same limit for a key.
const MAX_TEXT: usize = 4096;

/// What the add-on keeps of a ManifestWork.
#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub metadata: ObjectMeta,
    spec_digest: String,
    pub progress: Progress,
    /// `None` if the feedback is missing or damaged.
    pub key: Option<PublicKey>,
}

/// What the work agent reports of the present spec.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Pending,
    Applied,
    Failed(String),
}

impl Work {
    pub fn read(Object(DynamicObject { mut metadata, data, .. }): Object) -> Self {
        metadata.managed_fields = None;
        let manifests = || items(&data["status"]["resourceStatus"]["manifests"]);
        let applied = condition(&data["status"], "Applied");
        let progress = match text(&applied["status"]) {
            _ if applied["observedGeneration"].as_i64() != metadata.generation => Progress::Pending,
            "True" => Progress::Applied,
            "False" => {
                let first = manifests().map(|it| condition(it, "Applied")).find(|it| it["status"] == "False");
                Progress::Failed(text(&first.unwrap_or(applied)["message"]).chars().take(MAX_TEXT).collect())
            }
            _ => Progress::Pending,
        };
        let key = manifests().find_map(reported_key);
        Self { spec_digest: spec_digest(data["spec"].clone()), metadata, progress, key }
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn ca_checksum(&self) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(CA_ANNOTATION).map(String::as_str)
    }
}

fn reported_key(manifest: &Value) -> Option<PublicKey> {
    let resource = &manifest["resourceMeta"];
    if resource["resource"] != "secrets" || resource["name"] != IDENTITY_SECRET {
        return None;
    }
    let value = items(&manifest["statusFeedback"]["values"]).find(|it| it["name"] == FEEDBACK_NAME)?;
    let encoded = value["fieldValue"]["string"].as_str().filter(|it| it.len() <= MAX_TEXT)?;
    PublicKey::from_pem(str::from_utf8(&BASE64_STANDARD.decode(encoded).ok()?).ok()?).ok()
}

fn spec_digest(mut spec: Value) -> String {
    // A hub before OCM 1.2 prunes this field, and polls.
    let configs = spec.get_mut("manifestConfigs").and_then(Value::as_array_mut).into_iter().flatten();
    configs.filter_map(Value::as_object_mut).for_each(|config| _ = config.remove("feedbackScrapeType"));
    digest(&spec)
}

fn spec(release: &Release) -> Value {
    let namespace = release.namespace;
    let mut manifests = vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})];
    manifests.extend(agent_chart::render(release));
    // Unless the identifier matches this manifest, the work agent writes it over the agent's key.
    let secret = json!({"namespace": namespace, "name": IDENTITY_SECRET});
    manifests.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": secret}));
    let mut identifier = secret;
    (identifier["group"], identifier["resource"]) = (json!(""), json!("secrets"));
    let feedback = json!({
        "resourceIdentifier": identifier,
        "updateStrategy": {"type": "ReadOnly"},
        "feedbackScrapeType": "Watch",
        "feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": FEEDBACK_NAME, "path": r".data.public\.pem"}]}],
    });
    // A namespace that the user has named may hold more than the agent.
    let deletion = if namespace == agent_chart::NAME {
        json!({"propagationPolicy": "Foreground"})
    } else {
        let rule = json!({"group": "", "resource": "namespaces", "name": namespace});
        json!({"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": [rule]}})
    };
    json!({"workload": {"manifests": manifests}, "manifestConfigs": [feedback], "deleteOption": deletion})
}

/// The object to write, or `None` if `current` is right. The whole spec is compared, since the cluster can write it.
pub fn update(
    release: &Release,
    owner: OwnerReference,
    spec_hashes: Option<String>,
    current: Option<&Work>,
) -> Option<Object> {
    let mut metadata = current.map(|work| work.metadata.clone()).unwrap_or_default();
    (metadata.name, metadata.namespace) = (Some(WORK_NAME.into()), Some(release.cluster.into()));
    metadata.owner_references = Some(vec![owner]);
    let labels = metadata.labels.get_or_insert_default();
    labels.insert(ADDON_LABEL.into(), ADDON_NAME.into());
    labels.remove(HOSTED_LABEL);
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(CA_ANNOTATION.into(), release.ca_checksum.into());
    match spec_hashes {
        Some(hashes) => annotations.insert(SPEC_HASH_ANNOTATION.into(), hashes),
        None => annotations.remove(SPEC_HASH_ANNOTATION),
    };
    let spec = spec(release);
    if current.is_some_and(|work| work.metadata == metadata && work.spec_digest == spec_digest(spec.clone())) {
        return None;
    }
    Some(Object(DynamicObject {
        metadata,
        ..DynamicObject::new(WORK_NAME, &WORK.resource()).data(json!({"spec": spec}))
    }))
}
