//! Syncs the shared ConfigMap with this replica's table.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::ConfigMap;
use spokegate_api::key_value::data_of;
use spokegate_k8s::{EventRecorder, ManagedObject, PodContext, SyncState};
use spokegate_supervisor::spawn;
use spokegate_types::activity::{ActivityReport, LastSeen};
use tokio::sync::Notify;

use super::table::{ActivityTable, SharedActivity};

const CONFIG_MAP: &str = "spokegate-user-activity";
const KEY: &str = "activity.json";
const RECONCILE_INTERVAL: Duration = Duration::from_secs(1);

pub struct UserActivity {
    table: Mutex<ActivityTable>,
    /// Signalled when the filter queries a user's last activity.
    queried: Notify,
}

impl UserActivity {
    pub fn record(&self, report: ActivityReport) -> LastSeen {
        if !report.wanted.is_empty() {
            self.queried.notify_one();
        }
        self.table().record(report, now())
    }

    fn table(&self) -> MutexGuard<'_, ActivityTable> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub fn start(pod: &PodContext, grace: Duration) -> Arc<UserActivity> {
    let activity =
        Arc::new(UserActivity { table: Mutex::new(ActivityTable::new(grace.as_secs())), queried: Notify::new() });
    spawn(
        "user activity reconciler",
        run(activity.clone(), ManagedObject::new(pod, CONFIG_MAP), EventRecorder::new(pod)),
    );
    activity
}

async fn run(activity: Arc<UserActivity>, mut config_map: ManagedObject<ConfigMap>, mut recorder: EventRecorder) {
    loop {
        if let SyncState::Synced(data) = config_map.observe() {
            let stored = data.and_then(|data| SharedActivity::read(data.get(KEY)?)).unwrap_or_default();
            activity.table().shared = stored.clone();
            let next = activity.table().next_shared(now());
            if next != stored {
                let text = serde_json::to_string(&next).expect("maps of numbers are JSON");
                config_map.write_if_changed(data_of([(KEY, text)])).await;
                recorder.set_active(config_map.failure_event());
            }
        }
        let needs_resync = activity.table().needs_resync();
        tokio::select! {
            () = config_map.changed() => {}
            () = activity.queried.notified(), if !needs_resync => {}
            () = tokio::time::sleep(RECONCILE_INTERVAL), if needs_resync => {}
        }
    }
}
