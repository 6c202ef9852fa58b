//! Re-exports selected Envoy statistics under stable names of our own.

use std::{collections::BTreeMap, fmt::Write};

use crate::admin::AdminClient;

struct Family {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    /// The regex that selects the statistics in Envoy.
    pattern: &'static str,
    /// Their prefix in Envoy's Prometheus output. Counters with equal labels are summed.
    exported_as: &'static str,
}

const FAMILIES: &[Family] = &[
    Family {
        name: "spokegate_requests",
        kind: "counter",
        help: "Requests answered, by the first digit of the status.",
        pattern: "http.gateway.downstream_rq_[1-5]xx",
        exported_as: "envoy_http_downstream_rq_xx",
    },
    Family {
        name: "spokegate_open_requests",
        kind: "gauge",
        help: "Requests and streams that are open.",
        pattern: "http.gateway.downstream_rq_active",
        exported_as: "envoy_http_downstream_rq_active",
    },
    Family {
        name: "spokegate_request_duration_milliseconds",
        kind: "histogram",
        help: "Time for a managed cluster's whole answer, but for watches, logs and upgrades.",
        pattern: "vhost.fleet.vcluster.short.upstream_rq_time",
        exported_as: "envoy_vhost_vcluster_upstream_rq_time",
    },
    Family {
        name: "spokegate_authentications",
        kind: "counter",
        help: "Requests that the filter decided, by authentication method and cache hit or miss.",
        pattern: "wasmcustom.authentications.*",
        exported_as: "authentications_total",
    },
    Family {
        name: "spokegate_reviews",
        kind: "counter",
        help: "Calls of the filter to the API server: token reviews, access reviews and key lists.",
        pattern: "cluster.reviews.upstream_rq_total",
        exported_as: "envoy_cluster_upstream_rq_total",
    },
    Family {
        name: "spokegate_filter_failures",
        kind: "counter",
        help: "Requests that found the wasm filter crashed. Envoy then loads it again.",
        pattern: "wasm.spokegate.vm_reload_.*",
        exported_as: "envoy_wasm_spokegate_vm_reload",
    },
    Family {
        name: "spokegate_envoy_heap_bytes",
        kind: "gauge",
        help: "Memory that Envoy has allocated.",
        pattern: "server.memory_allocated",
        exported_as: "envoy_server_memory_allocated",
    },
];

/// Envoy's labels that we keep, and our names for them.
const LABELS: &[(&str, &str)] =
    &[("envoy_response_code_class", "code_class"), ("le", "le"), ("method", "method"), ("cache", "cache")];

/// OpenMetrics text, with no `# EOF`.
pub async fn scrape(admin: &AdminClient) -> anyhow::Result<String> {
    let patterns: Vec<&str> = FAMILIES.iter().map(|family| family.pattern).collect();
    Ok(rename(&admin.get(&format!("/stats/prometheus?filter=^({})$", patterns.join("|"))).await?))
}

pub(crate) fn rename(exported: &str) -> String {
    let mut text = String::new();
    for Family { name, kind, help, exported_as, .. } in FAMILIES {
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        let mut totals = BTreeMap::<String, u64>::new();
        // Envoy creates a cluster's statistics at its first request.
        if exported_as.starts_with("envoy_cluster_") {
            totals.insert(String::new(), 0);
        }
        for (suffix, labels, value) in exported.lines().filter_map(|line| parse_sample(line.strip_prefix(exported_as)?))
        {
            let rename_label = |label: &str| {
                let (key, value) = label.split_once('=')?;
                LABELS.iter().find(|(envoy_name, _)| *envoy_name == key).map(|(_, name)| format!("{name}={value}"))
            };
            let labels = labels.split(',').filter_map(rename_label).collect::<Vec<_>>().join(",");
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            if *kind == "counter" {
                *totals.entry(labels).or_default() += value.parse::<u64>().unwrap_or_default();
            } else {
                let _ = writeln!(text, "{name}{suffix}{labels} {value}");
            }
        }
        totals.iter().for_each(|(labels, total)| _ = writeln!(text, "{name}_total{labels} {total}"));
    }
    text
}

/// Parses `_bucket{le="1"} 7`. No value of a label that we read holds a comma or a brace.
fn parse_sample(sample: &str) -> Option<(&str, &str, &str)> {
    let (series, value) = sample.rsplit_once(' ')?;
    let (suffix, labels) = series.split_once('{').unwrap_or((series, ""));
    Some((suffix, labels.trim_end_matches('}'), value))
}
