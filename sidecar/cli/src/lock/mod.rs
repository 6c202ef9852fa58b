//! `spokegate lock` and `unlock`: write and delete Locks on the hub's API server.

mod command;
mod target;
mod unlock;
mod unnamed_callers;

pub(crate) use command::{Args, run};
pub(crate) use target::Target;
pub(crate) use unlock::run as unlock;
