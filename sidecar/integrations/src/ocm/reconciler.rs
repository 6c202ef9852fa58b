//! Writes one cluster's Spoke, ManifestWork and add-on status, as its plan says.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use kube::{
    Api, Resource,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};
use spokegate_api::spoke::{SUSPENDED_BY_ANNOTATION, Spoke};
use spokegate_k8s::{Event, EventRecorder};
use spokegate_supervisor::{Backoff, RateLimiter, changed, idle, sleep_until};
use tokio::sync::{Semaphore, watch};

use super::{
    addon_status::{self, WriteErrors},
    manifest_work::WORK_NAME,
    plan::{Objects, Shared, WorkWrite},
    resources::{ADDON, ADDON_NAME, AddOn, WORK},
    sources::{FleetInputs, Sources},
    spoke::{DELETING, SpokeWrite},
};
use crate::{context::Context, object::Object};

/// A cluster that keeps undoing our writes gets one round of them in each interval, after this many.
const WRITE_BURST: u32 = 30;
const WRITE_INTERVAL: Duration = Duration::from_secs(2);
const MIN_BACKOFF: Duration = Duration::from_millis(200);
/// An admission policy may refuse the writes for a whole fleet.
const MAX_BACKOFF: Duration = Duration::from_secs(15);

pub struct Reconciler {
    pub ctx: Context,
    pub sources: Sources,
    pub inputs: watch::Receiver<FleetInputs>,
    pub permits: Semaphore,
}

enum Outcome {
    Done,
    Throttled,
}

impl Reconciler {
    pub async fn run(self: Arc<Self>, name: String, mut trigger: watch::Receiver<()>) {
        let mut limiter = RateLimiter::new(WRITE_BURST, WRITE_INTERVAL);
        let mut backoff = Backoff::new(MIN_BACKOFF, MAX_BACKOFF);
        loop {
            trigger.mark_unchanged();
            let objects = self.sources.objects(&name);
            let round = async {
                // This waits neither for a rollout to the fleet, nor for the rate limit.
                if let Some(revocation) = objects.revocation() {
                    return self.write_spoke(&objects, &revocation).await.map(|()| Some(Outcome::Done));
                }
                let _permit = tokio::select! {
                    biased;
                    permit = idle(self.permits.acquire()) => permit,
                    () = changed(&mut trigger) => return Ok(None),
                };
                // Rendering for a whole fleet must not delay the renewal of the Lease.
                tokio::task::yield_now().await;
                self.reconcile(&self.sources.objects(&name), &mut limiter).await.map(Some)
            };
            let retry_at = match round.await {
                Ok(None) => continue,
                Ok(Some(Outcome::Done)) => {
                    backoff.reset();
                    None
                }
                Ok(Some(Outcome::Throttled)) => Some(SystemTime::now() + WRITE_INTERVAL),
                Err(error) => {
                    if !is_stale(&error) {
                        tracing::warn!(cluster = name, %error, "cannot reconcile the add-on");
                    }
                    Some(backoff.next_deadline())
                }
            };
            tokio::select! {
                () = changed(&mut trigger) => {}
                () = sleep_until(retry_at) => {}
            }
        }
    }

    fn with_shared<T>(&self, decide: impl FnOnce(&Shared) -> T) -> T {
        let (inputs, configs) = (self.inputs.borrow(), self.sources.configs.borrow());
        let (hub, config_keys) = (inputs.hub.as_ref(), &inputs.config_keys);
        decide(&Shared { settings: &self.ctx.settings, hub, config_keys, configs: configs.synced() })
    }

    async fn reconcile(&self, objects: &Objects, limiter: &mut RateLimiter) -> kube::Result<Outcome> {
        let (plan, now) = (self.with_shared(|shared| objects.plan(shared)), SystemTime::now());
        let status = |errors| self.with_shared(|it| addon_status::update(objects, it, &plan, &errors, now));
        if plan.spoke.is_none() && plan.work.is_none() && status(WriteErrors::default()).is_none() {
            return Ok(Outcome::Done);
        }
        if !limiter.try_acquire(now) {
            return Ok(Outcome::Throttled);
        }
        let spoke = match &plan.spoke {
            Some(write) => self.write_spoke(objects, write).await,
            None => Ok(()),
        };
        let work = match &plan.work {
            Some(write) => self.write_work(objects, write).await,
            None => Ok(()),
        };
        let errors = WriteErrors { work: cause(&work), spoke: cause(&spoke) };
        let reported = match objects.addon.as_ref().zip(status(errors)) {
            Some((addon, status)) => {
                patch_status(&ADDON.within(&self.ctx.pod.client, &objects.name), addon, status).await
            }
            None => Ok(()),
        };
        spoke.and(work).and(reported).map(|()| Outcome::Done)
    }

    async fn write_work(&self, objects: &Objects, write: &WorkWrite) -> kube::Result<()> {
        let (api, params) = (WORK.within(&self.ctx.pod.client, &objects.name), PostParams::default());
        match write {
            WorkWrite::Create(work) => api.create(&params, work).await.map(drop),
            WorkWrite::Replace(work) => api.replace(WORK_NAME, &params, work).await.map(drop),
            WorkWrite::Delete => {
                let uid = objects.work.as_ref().and_then(|work| work.metadata.uid.clone());
                let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
                api.delete(WORK_NAME, &params).await.map(drop)
            }
        }
    }

    async fn write_spoke(&self, objects: &Objects, write: &SpokeWrite) -> kube::Result<()> {
        let (api, name) = (Api::<Spoke>::all(self.ctx.pod.client.clone()), &objects.name);
        match write {
            SpokeWrite::Create(spoke) => api.create(&PostParams::default(), spoke).await.map(drop),
            SpokeWrite::Patch(patch) => api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop),
            SpokeWrite::Rekey(patch) => {
                let spoke = api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?.object_ref(&());
                let note = "the cluster reports another key, as after a reinstall; the earlier certificate is void";
                let event = Event::warning("AgentKeyChanged", note.into());
                event.log(&spoke);
                EventRecorder::new(&self.ctx.pod).publish(&event, &spoke).await
            }
            SpokeWrite::Delete => match &objects.spoke {
                Some(spoke) => delete_spoke(&api, name, &spoke.metadata).await,
                None => Ok(()),
            },
        }
    }
}

fn cause(written: &kube::Result<()>) -> Option<String> {
    written.as_ref().err().filter(|error| !is_stale(error)).map(|error| match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    })
}

/// Only in the version that was read, since a suspension may have come after it.
async fn delete_spoke(api: &Api<Spoke>, name: &str, read: &ObjectMeta) -> kube::Result<()> {
    let params = |version: &ObjectMeta| {
        let (uid, resource_version) = (version.uid.clone(), version.resource_version.clone());
        DeleteParams::default().preconditions(Preconditions { uid, resource_version })
    };
    match api.delete(name, &params(read)).await {
        // The chart's admission policy demands a suspension first, unless the agent is known to rejoin by itself.
        Err(kube::Error::Api(status)) if status.code == 403 => {
            let annotations = json!({SUSPENDED_BY_ANNOTATION: DELETING});
            let metadata = json!({"resourceVersion": read.resource_version, "annotations": annotations});
            let patch = json!({"metadata": metadata, "spec": {"suspended": true}});
            let suspended = api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?.metadata;
            api.delete(name, &params(&ObjectMeta { resource_version: None, ..suspended })).await.map(drop)
        }
        result => result.map(drop),
    }
}

/// OCM writes these statuses by merge patch too, so ours is conditional on the version that it was made from.
pub async fn patch_status(api: &Api<Object>, addon: &AddOn, status: Value) -> kube::Result<()> {
    let patch = json!({"metadata": {"resourceVersion": addon.metadata.resource_version}, "status": status});
    api.patch_status(ADDON_NAME, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}

/// The write was made from a cache that is about to change.
pub fn is_stale(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409))
}
