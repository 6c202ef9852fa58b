//! Keeps a response from a managed cluster from using the caller's credential anywhere else.

mod confine;
mod cookie;
mod redirect;

pub(crate) use confine::{Scope, is_confined};
pub(crate) use cookie::restore_host_cookies;
