//! An Argo CD cluster Secret for each chosen Spoke.

mod publisher;
mod secret;

pub use publisher::start;
