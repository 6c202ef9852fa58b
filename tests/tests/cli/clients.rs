//! Clients other than kubectl, each with a kubeconfig from the CLI.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    config::Kubeconfig,
    runtime::{Controller, controller::Action, watcher},
};
use serde_json::json;
use spokegate_tests::{Body, Fleet, Recorder, Task, Tool, eventually, full, tools};
use tokio::io::AsyncWriteExt;

use crate::{FLEET, cli_as_alice};

const CONFIG_MAPS: &str = "/api/v1/namespaces/demo/configmaps";

async fn alices_kubeconfig(fleet: &Fleet, client: &str) -> Result<PathBuf> {
    fleet.file(&format!("{client}.kubeconfig"), cli_as_alice(fleet)?.run(["kubeconfig", "cluster1"]).await?)
}

/// Replaces kubelet, which needs root: the WebSocket of an exec whose command prints `hello`.
async fn exec(mut request: Request<Incoming>) -> Response<Body> {
    let key = [request.headers()["sec-websocket-key"].as_bytes(), b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"].concat();
    let upgraded = hyper::upgrade::on(&mut request);
    tokio::spawn(async {
        let mut socket = TokioIo::new(upgraded.await?);
        // A binary frame on the channel of standard output, and then a close.
        socket.write_all(b"\x82\x06\x01hello\x88\x00").await?;
        // The client may not look at the close frame until the connection ends, as kubelet's does.
        anyhow::Ok(socket.shutdown().await?)
    });
    let head = Response::builder().status(101).header("connection", "Upgrade").header("upgrade", "websocket");
    head.header("sec-websocket-accept", BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &key)))
        .header("sec-websocket-protocol", "v4.channel.k8s.io")
        .body(full(""))
        .unwrap()
}

#[tokio::test]
async fn the_python_client_lists_watches_and_execs() -> Result<()> {
    let fleet = FLEET.get().await?;
    let api = &fleet.cluster("cluster1").api;
    let kubelet = Recorder::https(&api.authority.server(&["127.0.0.1"])?)?;
    kubelet.respond("/exec/demo/shell/main?command=greet", exec);
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port()}},
    });
    api.create("/api/v1/nodes", json!({"metadata": {"name": "node"}, "status": status})).await?;
    api.service_account_token("demo", "default", &[]).await?;
    let spec = json!({"nodeName": "node", "containers": [{"name": "main", "image": "none"}]});
    api.create("/api/v1/namespaces/demo/pods", json!({"metadata": {"name": "shell"}, "spec": spec})).await?;

    let python =
        Tool::new(tools::client_file("bin/python")?).env("KUBECONFIG", alices_kubeconfig(fleet, "python").await?);
    let printed = python.run([tools::root().join("tests/clients/client.py").to_string_lossy()]).await?;
    assert_eq!(printed, "user alice\nwatch ADDED\nwatch DELETED\nexec hello\n");
    Ok(())
}

#[tokio::test]
async fn helm_installs_upgrades_and_uninstalls() -> Result<()> {
    let fleet = FLEET.get().await?;
    fleet.file("chart/Chart.yaml", "{apiVersion: v2, name: greeting, version: 1.0.0}")?;
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: from-helm}\ndata: {word: {{ .Values.word }} }\n";
    fleet.file("chart/templates/greeting.yaml", template)?;
    let helm = Tool::new(tools::pinned("helm")?)
        .env("KUBECONFIG", alices_kubeconfig(fleet, "helm").await?)
        .args(["-n", "demo"]);
    let (api, path) = (&fleet.cluster("cluster1").api, format!("{CONFIG_MAPS}/from-helm"));

    for word in ["hello", "again"] {
        let chart = fleet.path("chart");
        helm.run([
            "upgrade",
            "--install",
            "--wait",
            "greeting",
            &chart.to_string_lossy(),
            "--set",
            &format!("word={word}"),
        ])
        .await?;
        assert_eq!(api.get(&path).await?["data"]["word"], word);
    }
    helm.run(["uninstall", "greeting"]).await?;
    api.admin().get(&path).send().await?.status_message(404).map(drop)
}

#[tokio::test]
async fn a_kube_controller_reconciles_what_changes() -> Result<()> {
    let fleet = FLEET.get().await?;
    let kubeconfig = Kubeconfig::read_from(alices_kubeconfig(fleet, "controller").await?)?;
    let config_maps: Api<ConfigMap> = Api::namespaced(kubeconfig.try_into()?, "demo");
    let echo = async |object: Arc<ConfigMap>, api: Arc<Api<ConfigMap>>| {
        let patch = Patch::Merge(json!({"metadata": {"annotations": object.data}}));
        api.patch(&object.name_any(), &PatchParams::default(), &patch).await.map(|_| Action::await_change())
    };
    let controller = Controller::new(config_maps.clone(), watcher::Config::default().labels("echo"));
    let running = controller.run(echo, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(config_maps));
    let _running = Task::spawn(running.for_each(async |_| ()));

    let api = &fleet.cluster("cluster1").api;
    for word in ["hello", "again"] {
        let metadata = json!({"name": "echoed", "namespace": "demo", "labels": {"echo": "yes"}});
        api.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"word": word}}))
            .await?;
        eventually("the controller has seen it", || async {
            ensure!(api.get(format!("{CONFIG_MAPS}/echoed")).await?["metadata"]["annotations"]["word"] == word);
            Ok(())
        })
        .await?;
    }
    Ok(())
}
