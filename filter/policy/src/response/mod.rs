//! Keeps a response from a managed cluster from using the caller's credential anywhere else.

mod confine;
mod cookie;
mod redirect;
mod scope;

pub(crate) use scope::Scope;
