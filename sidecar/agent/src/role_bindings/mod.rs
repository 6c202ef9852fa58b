//! Binds the groups of AccessPolicies to their roles, as far as the agent's own values allow.

mod api_store;
mod objects;
mod plan;
mod reconciler;
mod store;

pub(crate) use api_store::ApiStore;
pub(crate) use reconciler::{ReportReceiver, redial_on_change};
pub use reconciler::{RoleChannels, start};
pub use store::{Binding, BindingStore, Observed, StoreError, StoredBinding};

#[cfg(test)]
mod tests;
