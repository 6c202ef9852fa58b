//! Starts OCM's programs, or their stand-ins.

use std::time::Duration;

use anyhow::Result;

use super::{addon_manager, programs, work_agent::WorkAgent};
use crate::{Cluster, Fleet, Process, Task};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// They stop when this is dropped.
pub enum Servers {
    Programs(Vec<Process>),
    StandIn(Task),
}

/// The registration and placement controllers, and addon-manager.
pub fn start_hub_controllers(fleet: &Fleet) -> Result<Servers> {
    if let Some(folder) = programs::folder() {
        return programs::hub_controllers(fleet, &folder).map(Servers::Programs);
    }
    let hub = fleet.hub_api.clone();
    Ok(Servers::StandIn(Task::spawn(async move {
        loop {
            // The next round makes up for a conflict.
            let _ = addon_manager::sync(&hub).await;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })))
}

pub async fn start_work_agent(fleet: &Fleet, cluster: &Cluster) -> Result<Servers> {
    if let Some(folder) = programs::folder() {
        return programs::work_agent(fleet, cluster, &folder).await.map(Servers::Programs);
    }
    let mut agent = WorkAgent::new(fleet, cluster);
    Ok(Servers::StandIn(Task::spawn(async move {
        loop {
            let _ = agent.sync().await;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })))
}
