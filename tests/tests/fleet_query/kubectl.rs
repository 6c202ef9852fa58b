//! kubectl on the context `fleet`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{FLEET, LEFT_OUT, ONLINE, columns, config_map, kubectl, names, pod, twins};

#[tokio::test]
async fn a_table_has_the_cluster_first_and_warns_of_those_left_out() -> Result<()> {
    let fleet = FLEET.get().await?;
    for cluster in ["cluster1", "cluster2"] {
        let mut cart = pod(fleet, cluster, "shop", "cart").await?;
        let about = json!({"kind": "Pod", "namespace": "shop", "name": "cart", "uid": cart["metadata"]["uid"].take()});
        let event =
            json!({"metadata": {"name": "e"}, "involvedObject": about, "message": format!("seen on {cluster}")});
        fleet.cluster(cluster).api.create("/api/v1/namespaces/shop/events", event).await?;
    }
    let all = kubectl(fleet, "all");
    let table = all.output(["get", "pods", "-A", "--field-selector=status.phase=Pending,metadata.name=cart"]).await?;
    let rows =
        ["NAMESPACE CLUSTER NAME READY STATUS", "shop cluster1 cart 0/1 Pending", "shop cluster2 cart 0/1 Pending"];
    assert_eq!(columns(&table.stdout, 5), rows, "{table:?}");
    assert_eq!(table.stderr.lines().last(), Some(&*format!("Warning: {LEFT_OUT}")));
    let wide = all.run(["get", "all", "-n", "shop", "-o", "wide"]).await?;
    ensure!(wide.contains("NOMINATED NODE") && columns(&wide, 2)[2] == "cluster2 pod/cart", "{wide}");
    let sorted = all.run(["get", "pods", "-n", "shop", "--sort-by=.status.phase"]).await?;
    assert_eq!(sorted.lines().count(), 3);

    let error = all.fails(["get", "pods", "-n", "shop", "-o", "json"]).await?;
    ensure!(error.contains("without edge-9 (offline)") && error.contains("--partial"), "{error}");
    let described = all.run(["describe", "pod", "-n", "shop", "cart@cluster2"]).await?;
    ensure!(described.contains("seen on cluster2") && !described.contains("cluster1"), "{described}");
    let described = all.run(["describe", "namespace", "shop@cluster1"]).await?;
    ensure!(described.contains("No resource quota"), "{described}");
    let error = all.fails(["logs", "-n", "shop", "cart@cluster2"]).await?;
    ensure!(error.contains(&format!("own URL, {}/cluster2", fleet.url())), "{error}");
    Ok(())
}

#[tokio::test]
async fn objects_are_named_with_their_cluster_in_every_format_and_chunk_size() -> Result<()> {
    let fleet = FLEET.get().await?;
    twins(fleet, "formats", &["a", "b", "c"]).await?;
    config_map(fleet, "cluster2", "formats", "single", "one").await?;
    let kubectl = kubectl(fleet, ONLINE).args(["-n", "formats"]);
    let all = ["a@cluster1", "b@cluster1", "c@cluster1", "a@cluster2", "b@cluster2", "c@cluster2", "single@cluster2"];
    for size in ["--chunk-size=0", "--chunk-size=2", "--chunk-size=500"] {
        assert_eq!(names(&serde_json::from_str(&kubectl.run(["get", "cm", "-o", "json", size]).await?)?), all);
        assert_eq!(kubectl.run(["get", "cm", size]).await?.lines().count(), 1 + all.len());
    }
    assert_eq!(kubectl.run(["get", "cm", "-l", "word=one", "-o", "name"]).await?, "configmap/single@cluster2\n");

    let object: Value = serde_saphyr::from_str(&kubectl.run(["get", "cm", "a@cluster2", "-o", "yaml"]).await?)?;
    assert_eq!([&object["data"]["word"], &object["metadata"]["annotations"]["spokegate.io/cluster"]], ["cluster2"; 2]);
    assert_eq!(columns(&kubectl.run(["get", "cm", "single"]).await?, 2), ["CLUSTER NAME", "cluster2 single"]);
    for (args, part) in [
        (&["get", "cm", "a"][..], "Name one: a@cluster1, a@cluster2"),
        (&["get", "cm", "none"], "(NotFound)"),
        (&["get", "cm", "a@pci-1"], "(Forbidden)"),
        (&["get", "cm", "--field-selector=a=b"], "is not a known field selector"),
        (&["delete", "cm", "a@cluster2"], "/cluster2"),
    ] {
        let error = kubectl.fails(args).await?;
        ensure!(error.contains(part), "{args:?}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn watches_go_on_from_a_paged_list_and_from_one_object() -> Result<()> {
    let fleet = FLEET.get().await?;
    twins(fleet, "watched", &["a"]).await?;
    let kubectl = kubectl(fleet, "all").args(["-n", "watched"]);
    let mut all = kubectl.spawn(["get", "cm", "-w", "--chunk-size=1", "--output-watch-events"])?;
    for expected in ["EVENT CLUSTER NAME", "ADDED cluster1 a", "ADDED cluster2 a"] {
        assert_eq!(columns(&all.next_line().await?, 3), [expected]);
    }
    let mut one = kubectl.spawn(["get", "cm", "a@cluster2", "-w", "-o", r#"jsonpath={.data.word}{"\n"}"#])?;
    assert_eq!(one.next_line().await?, "cluster2");
    let mut wait = kubectl.spawn(["wait", "cm/a@cluster2", "--for=jsonpath={.data.word}=new", "--timeout=80s"])?;

    fleet.cluster("cluster1").api.delete("/api/v1/namespaces/watched/configmaps/a").await?;
    assert_eq!(columns(&all.next_line().await?, 3), ["DELETED cluster1 a"]);
    config_map(fleet, "cluster2", "watched", "a", "new").await?;
    assert_eq!(columns(&all.next_line().await?, 3), ["MODIFIED cluster2 a"]);
    assert_eq!(wait.next_line().await?, "configmap/a@cluster2 condition met");
    // kubectl drops the first event of such a watch, which may already have had that change.
    let changes = async {
        for number in 0.. {
            config_map(fleet, "cluster2", "watched", "a", &format!("new{number}")).await?;
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
        anyhow::Ok(String::new())
    };
    let line = tokio::select! { line = one.next_line() => line?, line = changes => line? };
    ensure!(line.starts_with("new"), "{line}");
    Ok(())
}

#[tokio::test]
async fn can_i_allows_the_reads_that_some_cluster_allows_and_no_write() -> Result<()> {
    let fleet = FLEET.get().await?;
    for (selection, verb, expected) in [(ONLINE, "list", "yes"), (ONLINE, "delete", "no"), ("only/pci-1", "list", "no")]
    {
        let answer = kubectl(fleet, selection).output(["auth", "can-i", verb, "pods"]).await?;
        assert_eq!(columns(&answer.stdout, 1), [expected], "{answer:?}");
    }
    let rules = kubectl(fleet, ONLINE).run(["auth", "can-i", "--list"]).await?;
    ensure!(rules.contains("[get list watch]") && !rules.contains("create"), "{rules}");
    let identity = kubectl(fleet, "only/cluster1").run(["auth", "whoami"]).await?;
    ensure!(columns(&identity, 2).contains(&"Username alice".into()), "{identity}");
    Ok(())
}
