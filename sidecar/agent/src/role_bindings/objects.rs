//! The agent's bindings as API objects, and how it tells them from any other.

use k8s_openapi::{
    api::rbac::v1::{ClusterRoleBinding, RoleBinding, RoleRef, Subject},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{ResourceExt, api::ObjectMeta};
use spokegate_types::access::BindingId;

use super::store::{Binding, StoredBinding};

const RBAC: &str = "rbac.authorization.k8s.io";
/// Its value is the agent's namespace, since a cluster can have agents of several hubs.
const AGENT_LABEL: &str = "spokegate.io/bound-by";
const ID_ANNOTATION: &str = "spokegate.io/binding-id";

/// The objects of the agent in this namespace. A `RoleBinding` with no namespace stands for a ClusterRoleBinding.
pub(super) struct Objects(pub String);

impl Objects {
    pub fn selector(&self) -> String {
        format!("{AGENT_LABEL}={}", self.0)
    }

    pub fn name(&self, policy: &str) -> String {
        format!("spokegate-access:{}:{policy}", self.0)
    }

    /// The chart's ClusterRole that lets the agent manage bindings of this kind. It owns them, so the garbage
    /// collector deletes them when the agent no longer can.
    pub fn owner_name(&self, binding: &Binding) -> String {
        let kind = if binding.namespace.is_some() { "role-bindings" } else { "cluster-role-bindings" };
        format!("spokegate-agent:{}:{kind}", self.0)
    }

    pub fn write(&self, binding: &Binding, owner_uid: String) -> RoleBinding {
        let owner = OwnerReference {
            api_version: format!("{RBAC}/v1"),
            kind: "ClusterRole".into(),
            name: self.owner_name(binding),
            uid: owner_uid,
            ..OwnerReference::default()
        };
        let metadata = ObjectMeta {
            name: Some(self.name(&binding.policy)),
            namespace: binding.namespace.clone(),
            labels: Some([(AGENT_LABEL.into(), self.0.clone())].into()),
            annotations: Some([(ID_ANNOTATION.into(), binding.id.0.clone())].into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        };
        let subject = Subject {
            api_group: Some(RBAC.into()),
            kind: "Group".into(),
            name: binding.group.clone(),
            namespace: None,
        };
        let role_ref =
            RoleRef { api_group: RBAC.to_owned(), kind: "ClusterRole".into(), name: binding.cluster_role.clone() };
        RoleBinding { metadata, role_ref, subjects: Some(vec![subject]) }
    }

    /// `None` unless it has both this agent's label and a name of its form.
    pub fn read(&self, object: &RoleBinding) -> Option<StoredBinding> {
        object.labels().get(AGENT_LABEL).filter(|namespace| **namespace == self.0)?;
        let binding = Binding {
            policy: object.name_any().strip_prefix(&self.name(""))?.into(),
            namespace: object.namespace(),
            id: BindingId(object.annotations().get(ID_ANNOTATION).cloned().unwrap_or_default()),
            cluster_role: object.role_ref.name.clone(),
            group: object.subjects.iter().flatten().next().map(|subject| subject.name.clone()).unwrap_or_default(),
        };
        let expected = self.write(&binding, String::new());
        let is_intact = (&object.role_ref, &object.subjects) == (&expected.role_ref, &expected.subjects)
            && object.owner_references().iter().map(|owner| &owner.name).eq([&self.owner_name(&binding)]);
        Some(StoredBinding {
            binding,
            uid: object.uid()?,
            is_intact,
            is_deleted: object.metadata.deletion_timestamp.is_some(),
        })
    }
}

pub(super) fn to_cluster_wide(RoleBinding { metadata, role_ref, subjects }: RoleBinding) -> ClusterRoleBinding {
    ClusterRoleBinding { metadata, role_ref, subjects }
}
