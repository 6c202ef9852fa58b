//! The access provider `spokegate` on ClusterProfiles: on those that OCM makes, and on profiles of our own.

mod ocm_profiles;
mod own_profiles;
mod profile;
mod publisher;

pub use publisher::start;
