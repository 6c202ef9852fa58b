//! What the hub publishes for Argo CD and ClusterProfiles, and the recipe for Flux.

mod argocd;
mod cluster_profiles;
mod consumers;
mod fixture;
mod manual;
mod rotation;
