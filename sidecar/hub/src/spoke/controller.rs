//! Runs each Spoke's `SpokeReconciler` in its own task, so that one slow agent delays no other, and triggers a
//! reconcile only when that Spoke's input has changed.

use std::{collections::BTreeMap, sync::Arc};

use spokegate_supervisor::{Cursor, changed, publish, spawn_restarting};
use spokegate_tunnel::Connectivity;
use spokegate_types::names::ClusterName;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::reconciler::{self, ReconcileInput};
use crate::{
    context::{Context, Sources},
    fleet::index::FleetIndex,
};

struct Worker {
    input: watch::Sender<Arc<ReconcileInput>>,
    connectivity: watch::Sender<Option<Connectivity>>,
    _task: AbortOnDropHandle<()>,
}

pub async fn run(ctx: Arc<Context>, sources: Sources) {
    let (mut index, mut connected) = (sources.index.clone(), ctx.tunnel.connected());
    let (mut index_cursor, mut tunnel_cursor) = (Cursor::default(), Cursor::default());
    let mut workers = BTreeMap::<ClusterName, Worker>::new();
    loop {
        let inputs: Vec<_> = (index.borrow_and_update().iter())
            .flat_map(|index| {
                let names = index.entries.changed_keys(&mut index_cursor, workers.keys());
                names.into_iter().map(|name| (reconcile_input(index, &name), name))
            })
            .collect();
        for (input, name) in inputs {
            // A Spoke that is recreated under the same name gets a new worker, with fresh state.
            let uid = input.as_ref().map(|input| &input.entry.spoke.metadata.uid);
            let worker = workers.remove(&name).filter(|it| Some(&it.input.borrow().entry.spoke.metadata.uid) == uid);
            let Some(input) = input else { continue };
            let worker = worker.unwrap_or_else(|| {
                let connectivity = connected.borrow().get(&name).copied();
                Worker::start(&ctx, &sources, input.clone(), connectivity)
            });
            publish(&worker.input, input);
            workers.insert(name, worker);
        }
        {
            let connected = connected.borrow_and_update();
            for name in connected.changed_keys(&mut tunnel_cursor, workers.keys()) {
                workers.get(&name).map(|worker| publish(&worker.connectivity, connected.get(&name).copied()));
            }
        }
        tokio::select! {
            () = changed(&mut index) => {}
            () = changed(&mut connected) => {}
        }
    }
}

impl Worker {
    fn start(ctx: &Arc<Context>, sources: &Sources, input: Arc<ReconcileInput>, tunnels: Option<Connectivity>) -> Self {
        let (input, connectivity) = (watch::Sender::new(input), watch::Sender::new(tunnels));
        let args = (ctx.clone(), sources.clone(), input.subscribe(), connectivity.subscribe());
        let task = spawn_restarting("Spoke reconciler", move || {
            let (ctx, sources, input, connectivity) = args.clone();
            ctx.pod.leadership.fence(reconciler::run(ctx.clone(), sources, input, connectivity))
        });
        Self { input, connectivity, _task: task }
    }
}

fn reconcile_input(index: &FleetIndex, name: &ClusterName) -> Option<Arc<ReconcileInput>> {
    let entry = index.entries.get(name)?.clone();
    Some(Arc::new(ReconcileInput {
        identifiers: index.identifiers.identifiers(name).to_string(),
        identifier_problems: index.identifiers.problems(name),
        services_digest: index.policy_digests.get(&entry.cluster_sets).hash,
        entry,
    }))
}
