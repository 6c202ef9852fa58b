//! Starts the add-on, runs a reconciler for each of its clusters, and tells each when its inputs have changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use spokegate_k8s::{Event, EventRecorder, Reflector};
use spokegate_supervisor::{Cursor, Readiness, changed, publish, spawn_restarting};
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    config_references::desired_key,
    reconciler::Reconciler,
    resources::items,
    sources::{FleetInputs, Sources},
    spec_hashes,
};
use crate::context::Context;

/// Clusters that are reconciled at once.
const CONCURRENCY: usize = 16;

pub fn start(ctx: &Context) -> Vec<Readiness> {
    let sources = Sources::start(ctx);
    let mut checks = sources.readiness(ctx);
    let values = ctx.settings.ocm.agent_values.check();
    if let Err(message) = &values {
        EventRecorder::new(&ctx.pod).record(&Event::warning("InvalidAgentValues", message.clone()));
    }
    checks.push(watch::channel(values).1);

    let (client, for_hashes, for_clusters) = (ctx.pod.client.clone(), sources.clone(), ctx.clone());
    ctx.lead("OCM config hashes", move || spec_hashes::run(client.clone(), for_hashes.clone()));
    ctx.lead("OCM controller", move || run(for_clusters.clone(), sources.clone()));
    checks
}

struct Worker {
    trigger: watch::Sender<()>,
    _task: AbortOnDropHandle<()>,
}

impl Worker {
    fn start(reconciler: &Arc<Reconciler>, name: &str) -> Self {
        let ((trigger, triggered), reconciler, name) = (watch::channel(()), reconciler.clone(), name.to_owned());
        let task = move || reconciler.ctx.pod.leadership.fence(reconciler.clone().run(name.clone(), triggered.clone()));
        Self { trigger, _task: spawn_restarting("OCM cluster reconciler", task) }
    }
}

async fn run(ctx: Context, mut sources: Sources) {
    sources.wait_until_listed().await;
    let (fleet, inputs) = watch::channel(FleetInputs::default());
    let reconciler =
        Arc::new(Reconciler { ctx, sources: sources.clone(), inputs, permits: Semaphore::new(CONCURRENCY) });
    let (mut workers, mut cursors) = (BTreeMap::<String, Worker>::new(), [Cursor::default(); 6]);
    loop {
        sources.management.mark_unchanged();
        sources.fleet_ca.mark_unchanged();
        let mut affects_all = publish(&fleet, sources.fleet_inputs());
        let [sets, clusters, addons, works, spokes, configs] = &mut cursors;
        let changed_sets = changed_keys(&mut sources.sets, sets, &mut affects_all);
        affects_all |= !changed_sets.is_empty();
        let keys = [
            changed_keys(&mut sources.clusters, clusters, &mut affects_all),
            changed_keys(&mut sources.addons, addons, &mut affects_all),
            changed_keys(&mut sources.works, works, &mut affects_all),
            changed_keys(&mut sources.spokes, spokes, &mut affects_all),
            users_of(&changed_keys(&mut sources.configs, configs, &mut affects_all), &sources),
        ];
        // A key is the cluster's name, or begins with its namespace.
        let mut names: BTreeSet<String> =
            keys.iter().flatten().filter_map(|key| key.split('/').next()).map(Into::into).collect();
        if affects_all {
            names.extend(workers.keys().cloned());
        }
        for name in names {
            if sources.objects(&name).is_relevant() {
                workers
                    .entry(name)
                    .or_insert_with_key(|name| Worker::start(&reconciler, name))
                    .trigger
                    .send_replace(());
            } else {
                workers.remove(&name);
            }
        }
        tokio::select! {
            () = changed(&mut sources.clusters) => {}
            () = changed(&mut sources.sets) => {}
            () = changed(&mut sources.addons) => {}
            () = changed(&mut sources.works) => {}
            () = changed(&mut sources.spokes) => {}
            () = changed(&mut sources.configs) => {}
            () = changed(&mut sources.management) => {}
            () = changed(&mut sources.fleet_ca) => {}
        }
    }
}

/// Sets `has_missed` if there may be more.
fn changed_keys<V: PartialEq>(
    reflector: &mut Reflector<V>,
    cursor: &mut Cursor,
    has_missed: &mut bool,
) -> BTreeSet<String> {
    let state = reflector.borrow_and_update();
    let Some(objects) = state.synced() else { return BTreeSet::new() };
    *has_missed |= !objects.can_resume(*cursor);
    objects.changed_keys(cursor, None::<String>)
}

/// The keys of the ManagedClusterAddOns that refer to any of `configs`.
fn users_of(configs: &BTreeSet<String>, sources: &Sources) -> BTreeSet<String> {
    let addons = sources.addons.borrow();
    let addons = addons.synced().filter(|_| !configs.is_empty()).into_iter().flatten();
    let users = addons.filter(|(_, addon)| {
        items(&addon.status["configReferences"]).filter_map(desired_key).any(|key| configs.contains(&key))
    });
    users.map(|(key, _)| key.clone()).collect()
}
