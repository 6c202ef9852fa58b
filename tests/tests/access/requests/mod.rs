//! AccessRequests, and the commands that people type.

mod api;
mod approvals;
mod commands;
mod endings;
mod locks;
mod people;
