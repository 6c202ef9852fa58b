//! What `login` keeps for each gateway.

mod isolation;
mod record;
mod store;

pub(crate) use isolation::OtherSessions;
pub(crate) use record::{Failure, Flow, Session};
pub(crate) use store::{SessionLock, Store};
