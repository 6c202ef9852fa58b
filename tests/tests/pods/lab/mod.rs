//! Two real single-node clusters, `hub` and `cluster1`, and a workstation that reaches both.

mod cgroups;
mod commands;
pub mod images;
pub mod network;
pub mod node;
mod workstation;

pub use workstation::*;
