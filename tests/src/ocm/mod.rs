//! Open Cluster Management on a fleet: a stand-in, or its own programs if `OCM_BIN_DIR` names their folder.
//!
//! In both, a test plays the klusterlet's registration agent, which only writes the ManagedCluster.

mod addon_manager;
mod crds;
mod kubelet;
mod objects;
mod programs;
mod servers;
mod work_agent;

pub use crds::install_crds;
pub use kubelet::start_agent;
pub use objects::*;
pub use servers::{Servers, start_hub_controllers, start_work_agent};
