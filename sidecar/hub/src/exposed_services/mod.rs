//! The reconciler of the allowlist and of ManagedProxyServiceResolvers.

mod reconciler;
mod resolver;
mod status;

pub(crate) use reconciler::start;
