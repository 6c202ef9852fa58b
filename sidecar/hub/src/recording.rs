//! Hub Envoy's configuration for recording.

use serde_json::{Value, json};
use spokegate_api::settings::HubSettings;
use spokegate_envoy::{EnvoyCluster, StateDir, listener, template};
use spokegate_types::{
    recording::{HEALTH_PATH, RECORDER, Recorder, RecordingConfig},
    upstreams::INNER_CHAIN,
};

pub fn filter_config(settings: &HubSettings) -> RecordingConfig {
    let recorder = match (settings.fleet.enabled, &settings.audit.store) {
        (false, _) => Recorder::NoFleetApi,
        (true, None) => Recorder::NoStore,
        (true, Some(_)) => Recorder::Present,
    };
    let recording = &settings.recording;
    RecordingConfig { mode: recording.mode.into(), allow_port_forward: recording.allow_port_forward, recorder }
}

/// The recorder's Envoy cluster and the inner listener for upgrades, if this hub can record.
pub fn envoy_resources(state: &StateDir, settings: &HubSettings, unreachable: &str) -> Option<(Value, Value)> {
    if filter_config(settings).recorder != Recorder::Present {
        return None;
    }
    let (dir, http) = (state.fleet_dir(), template!("hub/inner-upgrades-http", {}));
    let mut cluster = EnvoyCluster::at_socket(RECORDER, &dir.recorder_socket()).into_static();
    // A retry bypasses the recorder. The filter refuses that where recording is required.
    let (address, unchecked) =
        (json!({"pipe": {"path": dir.upgrades_socket()}}), json!({"disable_active_health_check": true}));
    let bypass = json!({"endpoint": {"address": address, "health_check_config": unchecked}});
    cluster["health_checks"] = json!([template!("hub/recorder-health", {"path": HEALTH_PATH})]);
    // By default the workers learn of a change of health up to a second later.
    cluster["common_lb_config"] = json!({"update_merge_window": "0s"});
    cluster["load_assignment"]["endpoints"].as_array_mut()?.push(json!({"priority": 1, "lb_endpoints": [bypass]}));
    let mut listener = template!("hub/inner", {
        "socket": dir.upgrades_socket(),
        "chain": INNER_CHAIN,
        "http": listener::connection_manager(state, http, unreachable, &Value::Null),
    });
    listener["name"] = "inner-upgrades".into();
    Some((cluster, listener))
}
