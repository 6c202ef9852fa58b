//! The roles of AccessPolicies on managed clusters, and each policy's status.

mod fixture;
mod groups;
mod lifecycle;
mod values;
