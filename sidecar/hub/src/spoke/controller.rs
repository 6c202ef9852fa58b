//! Runs each Spoke's `SpokeReconciler` in its own task, so that one slow agent delays no other, and triggers a
//! reconcile only when that Spoke's input has changed.

use std::{collections::BTreeMap, sync::Arc};

use kube::ResourceExt;
use spokegate_k8s::Reflector;
use spokegate_supervisor::{Cursor, changed, publish, spawn_restarting};
use spokegate_tunnel::Connectivity;
use spokegate_types::names::ClusterName;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    reconciler::{self, ReconcileInput},
    role_index::{RoleIndex, SelectedRoles},
};
use crate::{
    access_policy::cache::Policy,
    context::{Context, Sources},
    fleet::index::FleetIndex,
};

struct Worker {
    input: watch::Sender<Arc<ReconcileInput>>,
    connectivity: watch::Sender<Option<Connectivity>>,
    roles: watch::Sender<SelectedRoles>,
    _task: AbortOnDropHandle<()>,
}

pub async fn run(ctx: Arc<Context>, sources: Sources, mut policies: Reflector<Policy>) {
    let (mut index, mut connected) = (sources.index.clone(), ctx.tunnel.connected());
    let (mut index_cursor, mut tunnel_cursor) = (Cursor::default(), Cursor::default());
    let mut workers = BTreeMap::<ClusterName, Worker>::new();
    let mut roles = RoleIndex::default();
    // An agent that is sent no roles deletes its bindings.
    while policies.borrow_and_update().synced().is_none() {
        changed(&mut policies).await;
    }
    loop {
        let changed_roles = policies.borrow_and_update().synced().map(|all| roles.update(all)).unwrap_or_default();
        if !changed_roles.is_empty() {
            for worker in workers.values() {
                let input = worker.input.borrow();
                worker.roles.send_if_modified(|it| roles.reselect(it, input.entry.spoke.labels(), &changed_roles));
            }
        }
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
            let labels = input.entry.spoke.labels();
            let worker = worker.unwrap_or_else(|| {
                let connectivity = connected.borrow().get(&name).copied();
                Worker::start(&ctx, &sources, input.clone(), connectivity, roles.select(labels))
            });
            if worker.input.borrow().entry.spoke.labels() != labels {
                publish(&worker.roles, roles.select(labels));
            }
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
            () = changed(&mut policies) => {}
        }
    }
}

impl Worker {
    fn start(
        ctx: &Arc<Context>,
        sources: &Sources,
        input: Arc<ReconcileInput>,
        tunnels: Option<Connectivity>,
        roles: SelectedRoles,
    ) -> Self {
        let roles = watch::Sender::new(roles);
        let (input, connectivity) = (watch::Sender::new(input), watch::Sender::new(tunnels));
        let args = (ctx.clone(), sources.clone(), input.subscribe(), connectivity.subscribe(), roles.subscribe());
        let task = spawn_restarting("Spoke reconciler", move || {
            let (ctx, sources, input, connectivity, roles) = args.clone();
            ctx.pod.leadership.fence(reconciler::run(ctx.clone(), sources, input, connectivity, roles))
        });
        Self { input, connectivity, roles, _task: task }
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
