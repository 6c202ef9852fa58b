//! The hub role: which cluster, and who? It takes the credential out, and states the identity.

mod authentication;
mod capabilities;
mod decision;
mod gate;
mod pass_through;
mod revalidation;
mod watch_timeout;

pub(crate) use decision::decide;
pub(crate) use revalidation::revalidate;
