//! Names to which Kubernetes distributions bind roles by default. They are reserved on every cluster, whatever
//! `identity.reservedPrefixes` says.

const NAMES: &[&str] = &[
    // AKS
    "clusterAdmin",
    "clusterUser",
    "aks-support",
    "aksService",
    "aksProblemDetector",
    "hcpService",
    // GKE
    "cluster-autoscaler",
    "kubelet",
    "kubelet-bootstrap",
    "kubelet-nodepool-bootstrap",
    // Managed OpenShift
    "backplane-cluster-admin",
    "osd-sre-admins",
    "osd-sre-cluster-admins",
    // k3s and RKE2
    "cloud-controller-manager",
    "k3s-cloud-controller-manager",
    "rke2-cloud-controller-manager",
    "kube-apiserver",
    // kubeadm
    "kube-apiserver-kubelet-client",
];
const PREFIXES: &[&str] = &["gcp:", "gke:", "k3s:", "rke2:"];

/// The groups of OCM's agents that lack `system:`. `identity.machineGroups` has them by default.
pub const OCM_GROUPS: &str = "open-cluster-management:*";

pub fn is_built_in(name: &str) -> bool {
    NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || is_rancher_user(name)
}

/// Rancher binds its users by id: a generated name, or ten characters of a digest in base32.
fn is_rancher_user(name: &str) -> bool {
    let is_generated = |id: &str| id.len() == 5 && id.bytes().all(|b| b"bcdfghjklmnpqrstvwxz2456789".contains(&b));
    let is_digest = |id: &str| id.len() == 10 && id.bytes().all(|b| matches!(b, b'a'..=b'z' | b'2'..=b'7'));
    match name.split_once('-') {
        Some(("u", id)) => is_generated(id) || is_digest(id),
        Some(("user" | "m", id)) => is_generated(id),
        _ => false,
    }
}
