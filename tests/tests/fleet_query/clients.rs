//! Client libraries on the context `fleet`.

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Config, ResourceExt,
    api::ListParams,
    config::Kubeconfig,
    runtime::{reflector, watcher},
};
use spokegate_tests::{Task, Tool, eventually, tools};

use crate::{FLEET, ONLINE, config_map, fleet_kubeconfig, twins};

#[tokio::test]
async fn the_python_client_pages_gets_and_watches() -> Result<()> {
    let fleet = FLEET.get().await?;
    twins(fleet, "python", &["a", "b"]).await?;
    let python =
        Tool::new(tools::client_file("bin/python")?).env("KUBECONFIG", fleet_kubeconfig(fleet, "python", ONLINE)?);
    let mut running = python.spawn(["-u", "-c", include_str!("client.py")])?;
    assert_eq!(running.next_line().await?, "list a@cluster1 b@cluster1 a@cluster2 b@cluster2");
    assert_eq!(running.next_line().await?, "get cluster2");
    fleet.cluster("cluster2").api.delete("/api/v1/namespaces/python/configmaps/a").await?;
    assert_eq!(running.next_line().await?, "watch DELETED a@cluster2");
    ensure!(running.wait().await?.success());
    Ok(())
}

#[tokio::test]
async fn a_kube_reflector_keeps_twins_apart_whether_it_pages_or_streams_its_list() -> Result<()> {
    let fleet = FLEET.get().await?;
    let config = Kubeconfig::read_from(fleet_kubeconfig(fleet, "kube", "partial/all")?)?;
    let client = kube::Client::try_from(Config::from_custom_kubeconfig(config, &Default::default()).await?)?;
    let default = watcher::Config::default;
    for (namespace, config) in [("pages", default().page_size(1)), ("streams", default().streaming_lists())] {
        twins(fleet, namespace, &["a"]).await?;
        let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        let metadata = api.list_metadata(&ListParams::default()).await?;
        assert_eq!(Vec::from_iter(metadata.iter().map(ResourceExt::name_any)), ["a@cluster1", "a@cluster2"]);

        let (store, writer) = reflector::store();
        // It stops at an error, so that a new list cannot make up for a broken watch.
        let events = reflector(writer, watcher(api, config)).take_while(|event| std::future::ready(event.is_ok()));
        let _running = Task::spawn(events.for_each(async |_| ()));
        let holds = |expected: &'static [&'static str]| {
            let store = &store;
            eventually("the store follows", move || async move {
                let mut names = Vec::from_iter(store.state().iter().map(|it| it.name_any()));
                names.sort();
                ensure!(names == expected, "{namespace}: {names:?}");
                Ok(())
            })
        };
        holds(&["a@cluster1", "a@cluster2"]).await?;
        fleet.cluster("cluster1").api.delete(format!("/api/v1/namespaces/{namespace}/configmaps/a")).await?;
        config_map(fleet, "cluster2", namespace, "b", "x").await?;
        holds(&["a@cluster2", "b@cluster2"]).await?;
    }
    Ok(())
}
