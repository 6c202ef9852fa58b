//! On the leader, carries out a publisher's plans, and writes its condition on the Spokes.

use std::{
    collections::BTreeMap,
    sync::LazyLock,
    time::{Duration, Instant},
};

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::api::ApiResource;
use serde_json::json;
use spokegate_api::CA_CONFIG_MAP;
use spokegate_api::spoke::Spoke;
use spokegate_k8s::{ObjectMap, Reflector, SyncState, status::condition};
use spokegate_supervisor::{Readiness, changed, latest, sleep, sleep_until};

use super::{
    gateway::Gateway,
    plan::{Outcome, Plan},
    problem::Problem,
    write::Write,
    writer::Writer,
};
use crate::context::Context;

/// Changes within this time share one pass.
const MIN_PAUSE: Duration = Duration::from_millis(200);
/// A plan covers every Spoke, so the pause grows with it, and a busy fleet takes a tenth of a core at most.
const PAUSE_FACTOR: u32 = 10;

static SPOKES: LazyLock<ApiResource> = LazyLock::new(|| ApiResource::erase::<Spoke>(&()));

pub trait Publisher: Clone + Send + Sync + 'static {
    /// The name of its task, and the field manager of its condition.
    const NAME: &str;
    /// The type of its condition on a Spoke.
    const CONDITION: &str;

    /// `spokes` are all that exist and are not being deleted, by name.
    fn plan(&mut self, spokes: &BTreeMap<&str, &Spoke>, gateway: Result<&Gateway, &Problem>) -> Plan;

    /// Returns when a cache has changed since the last plan.
    fn changed(&mut self) -> impl Future<Output = ()> + Send;
}

pub fn start<P: Publisher>(ctx: &Context, publisher: P, gateway_url: &str) -> Readiness {
    let ca = ctx.hub_config_map(CA_CONFIG_MAP);
    let readiness = ctx.listed("configmaps", &ca);
    let (context, url) = (ctx.clone(), gateway_url.to_owned());
    ctx.lead(P::NAME, move || run(context.clone(), publisher.clone(), url.clone(), ca.clone()));
    readiness
}

async fn run<P: Publisher>(mut ctx: Context, mut publisher: P, url: String, mut ca: Reflector<ConfigMap>) {
    let (mut objects, mut conditions) = (Writer::new(&ctx.pod.client), Writer::new(&ctx.pod.client));
    loop {
        let began = Instant::now();
        // Without a list of the Spokes, nothing may be removed.
        let SyncState::Synced(spokes) = latest(&mut ctx.spokes) else {
            changed(&mut ctx.spokes).await;
            continue;
        };
        let gateway = Gateway::new(&url, &latest(&mut ca));
        let mut plan = publisher.plan(&live(&spokes), gateway.as_ref());
        let pause = MIN_PAUSE.max(began.elapsed() * PAUSE_FACTOR);

        objects.send(plan.writes.iter().map(|(_, write)| write.clone()).collect()).await;
        for (spoke, write) in std::mem::take(&mut plan.writes) {
            if let Some((spoke, problem)) = spoke.zip(objects.problem(&write)) {
                plan.publish(&spoke, Err(problem));
            }
        }
        let writes = spokes.iter().filter_map(|(name, spoke)| condition_write::<P>(spoke, plan.outcomes.get(name)));
        let writes = writes.collect();
        conditions.send(writes).await;

        sleep(pause).await;
        tokio::select! {
            () = changed(&mut ctx.spokes) => {}
            () = changed(&mut ca) => {}
            () = publisher.changed() => {}
            () = sleep_until(objects.retry_at().into_iter().chain(conditions.retry_at()).min()) => {}
        }
    }
}

fn live(spokes: &ObjectMap<Spoke>) -> BTreeMap<&str, &Spoke> {
    let live = spokes.iter().filter(|(_, spoke)| spoke.metadata.deletion_timestamp.is_none());
    live.map(|(name, spoke)| (name.as_str(), &**spoke)).collect()
}

fn condition_write<P: Publisher>(spoke: &Spoke, outcome: Option<&Outcome>) -> Option<Write> {
    let stored = spoke.condition(P::CONDITION);
    let state = match outcome {
        None => return stored.map(|_| Write::status(&SPOKES, &spoke.metadata, P::NAME, json!({}))),
        Some(Outcome::Writing) => return None,
        Some(Outcome::Published) => (true, "Published", String::new()),
        Some(Outcome::Failed(problem)) => (false, problem.reason(), problem.to_string()),
    };
    let desired = condition(&spoke.metadata, P::CONDITION, state, stored, Time(Timestamp::now()));
    let status = (stored != Some(&desired)).then(|| json!({"conditions": [desired]}))?;
    Some(Write::status(&SPOKES, &spoke.metadata, P::NAME, status))
}
