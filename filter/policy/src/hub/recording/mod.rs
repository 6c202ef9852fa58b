//! The hub's decisions on recording (trust rule 17).
//!
//! A session that is to be recorded gets every decision of an ordinary request first. The request that would have gone
//! to the agent then stays in Envoy, as a [`HeldRequest`], and the recorder gets a ticket for it. That ticket sends the
//! held request on once, from the inner listener. So the recorder sees no credential, and can change nothing in it.

mod held_request;
mod rules;
mod session;
mod target;

pub(crate) use held_request::HeldRequest;
pub(crate) use rules::{Plan, Upgrade, decide, forbids, mode_of, refusal};
pub(crate) use target::Target;
