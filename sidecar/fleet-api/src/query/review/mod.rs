//! The SelfSubject reviews, which tell a client what it may do through a fleet query.

mod access;
mod rules;
mod serve;
mod spec;

pub use serve::serve;
#[cfg(feature = "fuzz")]
pub use spec::{AccessSpec, RulesSpec, decode};
