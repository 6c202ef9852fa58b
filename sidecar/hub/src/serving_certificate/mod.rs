//! The certificate that callers see, and the ConfigMap that tells them how to verify it.

mod current;
mod existing_secret;
mod key_pair;
mod names;
mod reconciler;
mod self_issued;

pub(crate) use reconciler::start;

#[cfg(test)]
mod tests;
