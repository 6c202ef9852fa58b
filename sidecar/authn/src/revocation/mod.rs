//! Enforces the revocations of client certificates.

mod reconciler;

pub(crate) use reconciler::RevocationReconciler;
