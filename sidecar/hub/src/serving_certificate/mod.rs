//! The serving certificate of the user-facing listener, and the ConfigMap that publishes its CAs.

mod existing_secret;
mod key_pair;
mod names;
mod reconciled;
mod reconciler;
mod self_issued;

pub(crate) use reconciler::start;

#[cfg(test)]
mod tests;
