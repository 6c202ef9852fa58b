//! The reconciler of the fleet CA's Secret.

pub(crate) mod reconciler;
