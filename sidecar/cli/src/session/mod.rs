//! What `login` keeps for each gateway.

mod record;
mod store;

pub(crate) use record::{Failure, Flow, Session};
pub(crate) use store::{Lock, Store};
