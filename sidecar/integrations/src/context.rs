//! What all integrations share.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use spokegate_api::spoke::Spoke;
use spokegate_k8s::{Event, EventRecorder, PodContext, Reflector, SyncState, WatchSpec};
use spokegate_supervisor::{Readiness, changed, publish, spawn};
use tokio::sync::watch;

use crate::settings::Settings;

#[derive(Clone)]
pub struct Context {
    pub pod: PodContext,
    pub settings: Arc<Settings>,
    pub spokes: Reflector<Spoke>,
}

impl Context {
    pub fn new(pod: PodContext, settings: Settings) -> Self {
        let spokes = WatchSpec::all(Api::all(pod.client.clone())).reflect_with(|mut spoke: Spoke| {
            spoke.managed_fields_mut().clear();
            Some(spoke)
        });
        Self { pod, settings: Arc::new(settings), spokes }
    }

    /// A ConfigMap of the gateway's namespace.
    pub fn hub_config_map(&self, name: &str) -> Reflector<ConfigMap> {
        WatchSpec::named(Api::namespaced(self.pod.client.clone(), &self.settings.hub_namespace), name).reflect()
    }

    /// Starts a task that runs `work` anew in each of this replica's terms as the leader.
    pub fn lead<F: Future + Send + 'static>(&self, name: &'static str, work: impl FnMut() -> F + Send + 'static) {
        spawn(name, self.pod.leadership.clone().while_leading(work));
    }

    /// Ready once `resource` has been listed. Until then the cause, such as a missing CRD, is also in an Event. The
    /// reflector should be `optional`, so that it does not hold up the other integrations.
    pub fn listed<V: Send + Sync + 'static>(&self, resource: &str, reflector: &Reflector<V>) -> Readiness {
        let (resource, mut reflector) = (resource.to_owned(), reflector.clone());
        let (sender, readiness) = watch::channel(Err(format!("{resource} are not listed yet")));
        let mut events = EventRecorder::new(&self.pod);
        spawn("list readiness", async move {
            loop {
                let result = match &*reflector.borrow_and_update() {
                    SyncState::Pending => None,
                    SyncState::Failed(cause) => Some(Err(list_failure(&resource, cause))),
                    SyncState::Synced(_) => Some(Ok(())),
                };
                if let Some(result) = result {
                    events.set_active(result.clone().err());
                    publish(&sender, result.map_err(|event| event.message));
                }
                changed(&mut reflector).await;
            }
        });
        readiness
    }
}

/// Whether `cause` is one of the API server's two answers for a path that it does not serve.
pub fn is_crd_missing(cause: &str) -> bool {
    cause.contains("404 page not found") || cause.contains("could not find the requested resource")
}

fn list_failure(resource: &str, cause: &str) -> Event {
    if is_crd_missing(cause) {
        Event::warning(
            "CRDMissing",
            format!("the CRD {resource} is not installed; install it, or disable what needs it"),
        )
    } else {
        Event::warning("ListFailed", format!("cannot list {resource}: {cause}"))
    }
}
