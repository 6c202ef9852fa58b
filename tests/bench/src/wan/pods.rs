//! Pods as a rollout makes them: of several Deployments, each with names, ids and addresses of its own.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use spokegate_tests::{ApiServer, LinkPort};

use crate::route::Endpoint;

const PODS: &str = "/api/v1/namespaces/demo/pods";
const APPS: [&str; 8] = ["checkout", "catalog", "payments", "search", "cart", "mailer", "inventory", "frontend"];
/// Each pod is created, and then its status changes this often.
const STATUS_CHANGES: usize = 4;
const EVENTS: usize = 200;

/// Without kube-controller-manager, nothing else makes the account that a pod needs.
pub async fn prepare(api: &ApiServer) -> Result<()> {
    let metadata = json!({"name": "default", "namespace": "demo"});
    api.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await.map(drop)
}

/// The bytes that cross each port while a watch through it gets the events of a rollout.
pub async fn watch_rollout(api: &ApiServer, paths: [(&Endpoint, &LinkPort); 2]) -> Result<[usize; 2]> {
    let [first, second] = paths.map(|(endpoint, port)| async move {
        let call = endpoint.call("GET", &format!("{PODS}?watch=1")).header("accept-encoding", "gzip");
        let mut watch = call.stream().await?;
        anyhow::Ok(async move {
            let events = async {
                for _ in 0..EVENTS {
                    ensure!(watch.next_json().await?["object"]["kind"] == "Pod", "the watch failed");
                }
                Ok(())
            };
            port.bytes_of(events).await
        })
    });
    let (first, second) = tokio::try_join!(first, second)?;
    let (((), first), ((), second), ()) = tokio::try_join!(biased; first, second, roll_out(api))?;
    Ok([first, second])
}

/// The URL of the shortest list with at least 100 KiB. The API server compresses from 128 KiB.
pub async fn list_of_100_kibibytes(api: &ApiServer) -> Result<String> {
    for limit in 1..EVENTS {
        let url = format!("{PODS}?limit={limit}");
        if api.admin().get(&url).send().await?.success()?.body.len() >= 100 << 10 {
            return Ok(url);
        }
    }
    bail!("the pods have under 100 KiB")
}

async fn roll_out(api: &ApiServer) -> Result<()> {
    let ids = RandomState::new();
    for number in 0..EVENTS / (1 + STATUS_CHANGES) {
        let app = APPS[number % APPS.len()];
        let pod = api.create(format!("{PODS}?fieldManager=kube-controller-manager"), pod(app, number, &ids)).await?;
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        for step in 1..=STATUS_CHANGES {
            let status = status(app, number, step, &ids);
            api.patch(format!("{PODS}/{name}/status?fieldManager=kubelet"), json!({"status": status})).await?;
        }
    }
    Ok(())
}

/// 64 hex digits that depend on `of`.
fn digest(ids: &RandomState, of: impl std::hash::Hash + Copy) -> String {
    (0..4).map(|part| format!("{:016x}", ids.hash_one((of, part)))).collect()
}

fn image(app: &str, container: &str) -> String {
    format!("registry.example.com/shop/{}:1.{}.2", if container == "app" { app } else { container }, app.len())
}

fn pod(app: &str, number: usize, ids: &RandomState) -> Value {
    let revision = digest(ids, app);
    let replica_set = format!("{app}-{}", &revision[..10]);
    let probe = |path: &str| json!({"httpGet": {"path": path, "port": "http"}, "initialDelaySeconds": app.len()});
    let from_field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    json!({
        "metadata": {
            "generateName": format!("{replica_set}-"),
            "labels": {"app.kubernetes.io/name": app, "app.kubernetes.io/part-of": "shop", "pod-template-hash": revision[..10]},
            "annotations": {"checksum/config": digest(ids, (app, "config")), "prometheus.io/scrape": "true"},
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "uid": revision[10..46], "controller": true,
            }],
        },
        "spec": {
            "nodeName": format!("ip-10-0-{}-{}.eu-west-1.compute.internal", number % 7, 20 + number % 11),
            "containers": [
                {
                    "name": "app",
                    "image": image(app, "app"),
                    "ports": [{"name": "http", "containerPort": 8000 + app.len()}],
                    "env": [
                        from_field("POD_NAME", "metadata.name"),
                        from_field("POD_IP", "status.podIP"),
                        {"name": "DATABASE_HOST", "value": format!("{app}-db.shop.svc.cluster.local")},
                        {"name": "DATABASE_PASSWORD", "valueFrom": {"secretKeyRef": {"name": app, "key": "password"}}},
                    ],
                    "resources": {"requests": {"cpu": format!("{}0m", app.len()), "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
                    "readinessProbe": probe("/readyz"),
                    "livenessProbe": probe("/healthz"),
                    "volumeMounts": [{"name": "config", "mountPath": format!("/etc/{app}")}],
                },
                {"name": "exporter", "image": image(app, "exporter"), "args": ["--listen=:9102", format!("--job={app}")]},
            ],
            "volumes": [{"name": "config", "configMap": {"name": format!("{app}-{}", &revision[46..56])}}],
        },
    })
}

fn status(app: &str, number: usize, step: usize, ids: &RandomState) -> Value {
    let time = |step: usize| format!("2030-01-01T10:{number:02}:{:02}Z", step * 7);
    let kinds = ["Initialized", "PodReadyToStartContainers", "ContainersReady", "Ready"];
    let conditions = kinds.iter().zip(1..).map(|(kind, from)| {
        let status = if step >= from { "True" } else { "False" };
        json!({"type": kind, "status": status, "lastTransitionTime": time(step.min(from))})
    });
    let containers = ["app", "exporter"].map(|name| match step {
        1 => json!({"name": name, "image": image(app, name), "state": {"waiting": {"reason": "ContainerCreating"}}}),
        _ => json!({
            "name": name,
            "image": image(app, name),
            "imageID": format!("registry.example.com/shop/{app}@sha256:{}", digest(ids, (app, name))),
            "containerID": format!("containerd://{}", digest(ids, (number, name))),
            "state": {"running": {"startedAt": time(2)}},
            "started": true,
            "ready": step > 2,
        }),
    });
    json!({
        "phase": if step > 1 { "Running" } else { "Pending" },
        "conditions": conditions.collect::<Value>(),
        "hostIP": format!("10.0.{}.{}", number % 7, 20 + number % 11),
        "podIP": format!("10.244.{}.{}", number % 7, 2 + number * 5),
        "startTime": time(1),
        "containerStatuses": containers,
    })
}
