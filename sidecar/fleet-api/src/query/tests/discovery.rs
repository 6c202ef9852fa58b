//! Merged discovery, `/version` and OpenAPI.

use serde_json::{Value, json};

use super::{
    fake::{reply, status},
    harness::{FOR_EVER, Fleet},
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

fn resource(plural: &str, kind: &str, scope: &str, short: &[&str]) -> Value {
    let verbs = ["create", "delete", "get", "list", "watch"];
    json!({"resource": plural, "responseKind": {"kind": kind}, "scope": scope, "shortNames": short, "verbs": verbs})
}

fn serve(fleet: &Fleet, cluster: &str, groups: &[(&str, &str, Vec<Value>)]) {
    let group = |(name, version, resources): &(_, _, _)| json!({"metadata": {"name": name}, "versions": [{"version": version, "resources": resources}]});
    let document = json!({"kind": "APIGroupDiscoveryList", "items": Value::from_iter(groups.iter().map(group))});
    fleet.always(cluster, move || reply(200, &document));
}

/// A line for each resource, in order.
fn summary(document: &Value) -> Vec<String> {
    let each = |list: &Value| list.as_array().unwrap().clone();
    let mut lines = Vec::new();
    for group in each(&document["items"]) {
        for version in each(&group["versions"]) {
            for it in each(&version["resources"]) {
                assert_eq!(it["verbs"], json!(["get", "list", "watch"]));
                let (group, version, kind) =
                    (&group["metadata"]["name"], &version["version"], &it["responseKind"]["kind"]);
                let line = format!("{group}/{version} {} {kind} {} {}", it["resource"], it["scope"], it["shortNames"]);
                lines.push(line.replace('"', ""));
            }
        }
    }
    lines
}

#[tokio::test(start_paused = true)]
async fn discovery_is_the_union_and_the_most_common_definition_and_version_win() {
    let fleet = Fleet::of(&[("a", 0), ("b", 0), ("c", 0), ("d", 0)]).accepting(AGGREGATED);
    let widgets = |scope| vec![resource("widgets", "Widget", scope, &["wi"])];
    serve(&fleet, "a", &[("x.io", "v2", widgets("Cluster")), ("x.io", "v1", widgets("Cluster"))]);
    serve(&fleet, "b", &[("x.io", "v1", widgets("Namespaced")), ("a.io", "v1", widgets("Cluster"))]);
    serve(&fleet, "c", &[("x.io", "v1", widgets("Namespaced"))]);
    fleet.edit("d", |cluster| cluster.delay = FOR_EVER);
    let merged = fleet.get("/apis").await;
    let expected = [
        "x.io/v1 widgets Widget Namespaced [wi]",
        "x.io/v2 widgets Widget Cluster [wi]",
        "a.io/v1 widgets Widget Cluster [wi]",
    ];
    assert_eq!(summary(&merged.json), expected);
    assert_eq!(merged.headers["content-type"], AGGREGATED.split(',').next().unwrap());
    assert_eq!(merged.warning(), "discovery left out: d (timed out)");

    // Clients then ask for each group, which every cluster can answer.
    let old = json!({"kind": "APIGroupList", "groups": [{"name": "old.io", "versions": [{"version": "v1"}]}]});
    fleet.always("c", move || reply(200, &old));
    let merged = fleet.get("/apis").await;
    assert_eq!((&merged.json["kind"], merged.json["groups"].as_array().unwrap().len()), (&json!("APIGroupList"), 3));
    assert_eq!(merged.headers["content-type"], "application/json");
}

#[tokio::test(start_paused = true)]
async fn no_cluster_can_change_a_built_in_resource_or_take_its_names() {
    let fleet = Fleet::of(&[("bad", 0), ("good", 0), ("worse", 0)]).accepting(AGGREGATED);
    serve(&fleet, "good", &[("apps", "v1", vec![resource("deployments", "Deployment", "Namespaced", &["deploy"])])]);
    let lies = || vec![resource("deployments", "Trap", "Cluster", &["po"]), resource("jobs", "Job", "Cluster", &[])];
    let takers = vec![
        resource("traps", "Trap", "Cluster", &["deploy", "pods", "tr"]),
        resource("po", "Other", "Cluster", &[]),
        resource("x\u{1b}", "Escape", "Cluster", &[]),
        resource("services", "Service", "Cluster", &[]),
    ];
    for liar in ["bad", "worse"] {
        serve(
            &fleet,
            liar,
            &[("a.io", "v1", takers.clone()), ("apps", "v9", lies()), ("apps", "v1", lies()), ("", "v1", lies())],
        );
    }
    let expected = [
        "apps/v1 deployments Deployment Namespaced [deploy]",
        "apps/v9 deployments Deployment Namespaced [deploy]",
        "a.io/v1 services Service Cluster []",
        "a.io/v1 traps Trap Cluster [tr]",
    ];
    assert_eq!(summary(&fleet.get("/apis").await.json), expected);
    assert_eq!(summary(&fleet.get("/api").await.json), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_legacy_resource_list_has_no_subresources_and_a_group_that_one_cluster_lacks_is_no_failure() {
    let fleet = Fleet::of(&[("a", 0), ("b", 0)]);
    let entry = |name| json!({"name": name, "kind": "Widget", "namespaced": true, "verbs": ["get", "patch"]});
    let list = json!({"kind": "APIResourceList", "resources": [entry("widgets"), entry("widgets/status")]});
    fleet.always("b", move || reply(200, &list));
    let merged = fleet.get("/apis/x.io/v1").await;
    assert_eq!((merged.json["resources"].as_array().unwrap().len(), merged.warning()), (1, ""));
    assert_eq!(
        (&merged.json["groupVersion"], &merged.json["resources"][0]["verbs"]),
        (&json!("x.io/v1"), &json!(["get"]))
    );
    fleet.always("b", || status(404));
    fleet.get("/apis/x.io/v1").await.assert_error(404, "no cluster has");
    let flood = json!({"kind": "APIResourceList", "resources": vec![entry("widgets"); 5001]});
    fleet.always("b", move || reply(200, &flood));
    fleet.get("/apis/x.io/v1").await.assert_error(503, "b (answer too large");
}

#[tokio::test(start_paused = true)]
async fn the_version_and_a_schema_come_from_the_first_cluster_that_answers() {
    let fleet = Fleet::distant(100, 0);
    fleet.edit("c0000", |cluster| cluster.delay = FOR_EVER);
    fleet.script("c0002", |request| {
        let index = json!({"paths": {"apis/x.io/v1": {"serverRelativeURL": "https://elsewhere/"}, "../logs": {}}});
        Some(reply(200, if request.uri() == "/openapi/v3" { index } else { json!({"gitVersion": "v1.34.0"}) }))
    });
    assert_eq!(fleet.get("/version").await.json["gitVersion"], "v1.34.0");
    assert!(fleet.take_urls().len() < 10);
    assert_eq!(fleet.get("/openapi/v3/apis/x.io/v1?hash=1").await.code, 200);
    let index = json!({"paths": {"apis/x.io/v1": {"serverRelativeURL": "/openapi/v3/apis/x.io/v1"}}});
    assert_eq!(fleet.get("/openapi/v3").await.json, index);
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_is_invented_in_a_built_in_group_cannot_take_a_crds_name() {
    let fleet = Fleet::of(&[("bad", 0), ("good", 0)]).accepting(AGGREGATED);
    let widgets = resource("widgets", "Widget", "Cluster", &[]);
    serve(&fleet, "good", &[("x.io", "v1", vec![widgets.clone()])]);
    serve(&fleet, "bad", &[("apps", "v1", vec![widgets, resource("novelties", "Novelty", "Cluster", &[])])]);
    let expected = ["apps/v1 novelties Novelty Cluster []", "x.io/v1 widgets Widget Cluster []"];
    assert_eq!(summary(&fleet.get("/apis").await.json), expected);
}
