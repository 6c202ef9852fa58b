//! Runs each Spoke's `SpokeReconciler` in its own task, so that one slow agent delays no other, and triggers a
//! reconcile only when that Spoke's input has changed.

use std::{collections::BTreeMap, sync::Arc};

use spokegate_supervisor::{changed, latest, publish, spawn_restarting};
use spokegate_tunnel::Connectivity;
use spokegate_types::names::ClusterName;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::reconciler::{self, ReconcileInput};
use crate::{
    context::{Context, Sources},
    fleet::index::{FleetIndex, SpokeEntry},
};

struct Worker {
    input: watch::Sender<Arc<ReconcileInput>>,
    connectivity: watch::Sender<Option<Connectivity>>,
    _task: AbortOnDropHandle<()>,
}

pub async fn run(ctx: Arc<Context>, sources: Sources) {
    let (mut index, mut connected) = (sources.index.clone(), ctx.tunnel.connected());
    let (mut workers, mut last_index) = (BTreeMap::<ClusterName, Worker>::new(), None::<Arc<FleetIndex>>);
    loop {
        let (fleet, tunnels) = (latest(&mut index), latest(&mut connected));
        if let Some(fleet) = fleet.filter(|fleet| !last_index.as_ref().is_some_and(|last| Arc::ptr_eq(last, fleet))) {
            // A Spoke that is recreated under the same name gets a new worker, with fresh state.
            workers.retain(|name, worker| {
                let uid = &worker.input.borrow().entry.spoke.metadata.uid;
                fleet.entries.get(name).is_some_and(|entry| entry.spoke.metadata.uid == *uid)
            });
            for (name, entry) in &fleet.entries {
                let input = Arc::new(reconcile_input(&fleet, entry));
                if let Some(worker) = workers.get(name) {
                    publish(&worker.input, input);
                    continue;
                }
                let (input, connectivity) = (watch::Sender::new(input), watch::Sender::new(tunnels.get(name).copied()));
                let args = (ctx.clone(), sources.clone(), input.subscribe(), connectivity.subscribe());
                let task = spawn_restarting("Spoke reconciler", move || {
                    let (ctx, sources, input, connectivity) = args.clone();
                    ctx.pod.leadership.fence(reconciler::run(ctx.clone(), sources, input, connectivity))
                });
                workers.insert(name.clone(), Worker { input, connectivity, _task: task });
            }
            last_index = Some(fleet);
        }
        for (name, worker) in &workers {
            publish(&worker.connectivity, tunnels.get(name).copied());
        }
        tokio::select! {
            () = changed(&mut index) => {}
            () = changed(&mut connected) => {}
        }
    }
}

fn reconcile_input(index: &FleetIndex, entry: &Arc<SpokeEntry>) -> ReconcileInput {
    let (table, name) = (&index.identifiers, &entry.name);
    ReconcileInput {
        entry: entry.clone(),
        identifiers: table.identifiers(name).map(ToString::to_string).unwrap_or_default(),
        identifier_problems: table.problems(name).to_vec(),
        service_policy: table.service_policy(name),
    }
}
