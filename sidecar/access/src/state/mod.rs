//! The states of a request, and who may change them. Nothing here does I/O or reads the clock.

mod approvers;
mod open;
mod policy;
mod refusal;
mod transitions;

pub use approvers::{check_caller, is_party};
pub use open::open;
pub use policy::{Policy, Terms};
pub use refusal::Refusal;
pub use transitions::{Action, Attempt, act, expire, settle};

#[cfg(test)]
mod tests;
