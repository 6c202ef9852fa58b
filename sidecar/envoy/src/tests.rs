use serde_json::json;

use crate::{metrics, template::fill};

#[test]
fn fill_does_not_interpret_values_and_omits_nulls() {
    let template = json!({"a": "$text", "b": "$nothing", "c": ["$nothing", "$number"], "d": "costs $5"});
    let filled = fill(&template, &json!({"text": "$number\n  injected: true", "nothing": null, "number": 7}));
    assert_eq!(filled, json!({"a": "$number\n  injected: true", "c": [7], "d": "costs $5"}));
}

#[test]
fn envoy_statistics_are_renamed_and_unlisted_labels_dropped() {
    let renamed = metrics::rename(concat!(
        "envoy_http_downstream_rq_xx{envoy_response_code_class=\"2\",envoy_http_conn_manager_prefix=\"gateway\"} 7\n",
        "envoy_vhost_vcluster_upstream_rq_time_bucket{envoy_virtual_host=\"fleet\",le=\"0.5\"} 3\n",
        "envoy_wasm_spokegate_vm_reload_backoff{} 2\nenvoy_wasm_spokegate_vm_reload_success{} 1\n",
        "envoy_server_memory_allocated{} 9\nenvoy_other{} 1\n",
    ));
    let samples: Vec<&str> = renamed.lines().filter(|line| !line.starts_with('#')).collect();
    let expected = [
        "spokegate_requests_total{code_class=\"2\"} 7",
        "spokegate_request_duration_milliseconds_bucket{le=\"0.5\"} 3",
        "spokegate_reviews_total 0",
        "spokegate_filter_failures_total 3",
        "spokegate_envoy_heap_bytes 9",
    ];
    assert_eq!(samples, expected);
}
