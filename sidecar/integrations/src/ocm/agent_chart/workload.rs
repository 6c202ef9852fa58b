//! The agent chart's ConfigMap, Deployment and PodDisruptionBudget.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use spokegate_types::config::{Limits, Mapping};

use super::release::{IDENTITY_SECRET, IMPERSONATOR, JOIN_SECRET, NAME, Release, labels, unique};
use crate::ocm::resources::digest;

const ENV_SECRET: &str = "spokegate-agent-env";
const STATE_DIR: &str = "/run/spokegate";
const ENVOY_JSON_LOG: &str = r#"{"timestamp":"%Y-%m-%dT%T.%e%z","level":"%l","target":"%n","message":"%j"}"#;

pub fn objects(release: &Release) -> Vec<Value> {
    let mut settings = settings(release);
    let config = json!({"data": {"config.yaml": format!("{settings:#}\n")}});
    let mut objects = vec![release.own("v1", "ConfigMap", NAME, config)];
    settings["hub"]["ca"] = release.ca_checksum.into();
    let mut annotations =
        json!({"checksum/config": digest(&settings), "kubectl.kubernetes.io/default-container": "sidecar"});
    if let Some(proxy) = &release.pod.https_proxy {
        let data = json!({"HTTPS_PROXY": BASE64_STANDARD.encode(proxy)});
        annotations["checksum/env"] = digest(&data).into();
        objects.push(release.own("v1", "Secret", ENV_SECRET, json!({"data": data})));
    }
    let deployment = json!({
        "replicas": release.pod.replicas,
        "selector": selector(),
        "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": {"metadata": {"labels": labels(), "annotations": annotations}, "spec": pod(release)},
    });
    objects.push(release.own("apps/v1", "Deployment", NAME, json!({"spec": deployment})));
    if release.pod.replicas > 1 {
        let budget = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": selector()});
        objects.push(release.own("policy/v1", "PodDisruptionBudget", NAME, json!({"spec": budget})));
    }
    objects
}

fn selector() -> Value {
    json!({"matchLabels": {"app.kubernetes.io/name": NAME}})
}

/// The sidecar's configuration file.
fn settings(Release { cluster, namespace, hub, agent, pod, .. }: &Release) -> Value {
    let (mut identity, mut services) = (agent.identity.clone(), agent.services.clone());
    identity.reserved_prefixes = unique([Mapping::default().reserved_prefixes, identity.reserved_prefixes].concat());
    if services.loosest_access.is_empty() {
        let is_narrowed = !identity.prefix.is_empty()
            || identity.impersonate_only != Default::default()
            || !agent.enable_impersonation;
        services.loosest_access = if is_narrowed { "rbac" } else { "open" }.into();
    }
    let mut proxy = json!({});
    for (key, value) in [("noProxy", &pod.no_proxy), ("ca", &pod.proxy_ca)] {
        value.iter().for_each(|value| proxy[key] = json!(value));
    }
    json!({
        "clusterName": cluster,
        "namespace": namespace,
        "hub": {"addresses": hub.addresses, "ca": hub.ca},
        "joinSecret": JOIN_SECRET,
        "identitySecret": IDENTITY_SECRET,
        "impersonator": IMPERSONATOR,
        "enableKubeApiProxy": agent.enable_kube_api_proxy,
        "enableServiceProxy": agent.enable_service_proxy,
        "enableImpersonation": agent.enable_impersonation,
        "identity": identity,
        "passThrough": agent.pass_through,
        "access": agent.access,
        "cacheSeconds": 10,
        "allowExternalName": agent.allow_external_name,
        "services": services,
        "allowedRawDestinations": [],
        "proxy": proxy,
        "limits": Limits::default(),
        "envoy": {"maxHeapBytes": pod.envoy.memory_limit.saturating_mul(4) / 5, "drainGrace": "30s"},
        "sidecar": {"memoryLimitBytes": pod.sidecar.memory_limit},
    })
}

fn pod(release: &Release) -> Value {
    let spread = ["kubernetes.io/hostname", "topology.kubernetes.io/zone"].map(|key| {
        json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector()})
    });
    let mut spec = json!({
        "serviceAccountName": NAME,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 50,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": spread,
        "initContainers": [container(release, sidecar(release))],
        "containers": [container(release, envoy(release))],
        "volumes": [{"name": "state", "emptyDir": {"medium": "Memory"}}, {"name": "config", "configMap": {"name": NAME}}],
    });
    let values = release.pod;
    if let Some(name) = &values.pull_secret {
        spec["imagePullSecrets"] = json!([{"name": name}]);
    }
    if !values.node_selector.is_empty() {
        spec["nodeSelector"] = json!(values.node_selector);
    }
    if !values.tolerations.is_empty() {
        spec["tolerations"] = json!(values.tolerations);
    }
    spec
}

/// Adds what both containers have.
fn container(release: &Release, mut fields: Value) -> Value {
    fields["image"] = json!(release.pod.image);
    fields["imagePullPolicy"] = json!(release.pod.pull_policy);
    fields["securityContext"] =
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    fields["terminationMessagePolicy"] = json!("FallbackToLogsOnError");
    fields
}

fn sidecar(Release { pod, .. }: &Release) -> Value {
    let mut env = vec![
        json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        json!({"name": "RUST_LOG", "value": pod.log_level}),
    ];
    if pod.json_logs {
        env.push(json!({"name": "SPOKEGATE_LOG_FORMAT", "value": "json"}));
    }
    if pod.https_proxy.is_some() {
        let key = json!({"name": ENV_SECRET, "key": "HTTPS_PROXY"});
        env.push(json!({"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": key}}));
    }
    let probe = |path: &str, period: u32, timeout: u32, failures: u32| {
        let get = json!({"path": path, "port": "health"});
        json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": timeout, "failureThreshold": failures})
    };
    let mut liveness = probe("/healthz", 5, 10, 6);
    liveness["terminationGracePeriodSeconds"] = json!(15);
    json!({
        "name": "sidecar",
        "restartPolicy": "Always",
        "command": ["spokegate-sidecar", "agent", "--config", "/etc/spokegate/config.yaml", "--state-dir", STATE_DIR],
        "env": env,
        "ports": [{"name": "health", "containerPort": 9090}],
        "startupProbe": probe("/startupz", 1, 3, 120),
        "livenessProbe": liveness,
        "readinessProbe": probe("/readyz", 2, 3, 3),
        "resources": pod.sidecar.resources,
        "volumeMounts": [
            {"name": "state", "mountPath": STATE_DIR},
            {"name": "config", "mountPath": "/etc/spokegate", "readOnly": true},
        ],
    })
}

fn envoy(Release { pod, .. }: &Release) -> Value {
    let log_format = if pod.json_logs { format!(" --log-format {ENVOY_JSON_LOG}") } else { String::new() };
    let command = format!(
        "envoy --config-path {STATE_DIR}/envoy.json --disable-hot-restart --concurrency 1 --log-level warn{log_format} \
         --drain-strategy immediate --file-flush-interval-msec 1000"
    );
    json!({
        "name": "envoy",
        "command": command.split(' ').collect::<Vec<_>>(),
        "ports": [{"name": "hub", "containerPort": 7443}],
        "lifecycle": {"preStop": {"exec": {"command": ["spokegate-sidecar", "drain", "--state-dir", STATE_DIR]}}},
        "resources": pod.envoy.resources,
        "volumeMounts": [{"name": "state", "mountPath": STATE_DIR}],
    })
}
