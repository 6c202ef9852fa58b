//! Real kubectl through the gateway: the same responses as directly from the API server, for the right caller.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spokegate_tests::*;

/// cluster1 has an `alice` of its own, with another token, for direct calls.
static FLEET: SharedFleet =
    SharedFleet::new(|| Fleet::builder().clusters(2).pass_through().user("cluster1", "alice", &["dev", "ops"]));

/// kubectl as alice in `demo` on cluster1: direct, and through the gateway.
async fn direct_and_gateway() -> Result<[Tool; 2]> {
    let fleet = FLEET.get().await?;
    let api = &fleet.cluster("cluster1").api;
    let direct = api.kubectl().args(["--token", api.token("alice")]);
    Ok([direct, fleet.kubectl("cluster1", fleet.alice())].map(|kubectl| kubectl.args(["--namespace", "demo"])))
}

fn config_map(name: &str, colour: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": "demo"},
        "data": {"colour": colour},
    })
}

/// The user and the groups that the cluster sees.
async fn whoami(kubectl: &Tool) -> Result<(String, Vec<String>)> {
    let review: Value = serde_json::from_str(&kubectl.run(["auth", "whoami", "-o", "json"]).await?)?;
    let user = &review["status"]["userInfo"];
    let mut groups: Vec<String> = serde_json::from_value(user["groups"].clone())?;
    groups.sort();
    Ok((serde_json::from_value(user["username"].clone())?, groups))
}

#[tokio::test]
async fn a_hub_user_keeps_its_identity_on_every_cluster() -> Result<()> {
    let fleet = FLEET.get().await?;
    for cluster in ["cluster1", "cluster2"] {
        let (user, groups) = whoami(&fleet.kubectl(cluster, fleet.alice())).await?;
        assert_eq!(user, "alice");
        assert_eq!(groups, ["dev", "ops", "system:authenticated"]);
    }
    Ok(())
}

#[tokio::test]
async fn reads_get_the_same_responses_as_directly_from_the_api_server() -> Result<()> {
    let [direct, gateway] = direct_and_gateway().await?;
    for (command, code, expected) in [
        ("get configmap kube-root-ca.crt -o yaml", 0, "BEGIN CERTIFICATE"),
        (
            "get serviceaccounts --field-selector metadata.name=default --chunk-size 1 -o name",
            0,
            "serviceaccount/default",
        ),
        ("get configmap missing", 1, "(NotFound)"),
        ("get nodes", 1, "(Forbidden)"),
        ("api-resources -o wide", 0, "deployments"),
        ("explain deployment.spec.replicas", 0, "Number of desired pods"),
        ("auth can-i create deployments", 0, "yes"),
        ("auth can-i create rolebindings", 1, "no"),
        ("version", 0, "Server Version"),
    ] {
        let (wanted, got) = tokio::try_join!(direct.output(command.split(' ')), gateway.output(command.split(' ')))?;
        assert_eq!(got, wanted, "kubectl {command}");
        assert!(got.code == code && (got.stdout + &got.stderr).contains(expected), "kubectl {command}: {wanted:?}");
    }
    Ok(())
}

#[tokio::test]
async fn writes_get_the_same_responses_as_directly_from_the_api_server() -> Result<()> {
    let manifest = |colour| config_map("written", colour).to_string();
    let steps = [
        ("apply -f -", manifest("red"), "created"),
        ("apply -f -", manifest("green"), "configured"),
        ("apply --server-side -f -", manifest("blue"), "serverside-applied"),
        ("apply --server-side --field-manager rival -f -", manifest("grey"), "conflict"),
        ("create -f -", manifest("red").replace("\"data\"", "\"dato\""), "unknown field"),
        ("get configmap written -o jsonpath={.data.colour}", String::new(), "blue"),
        ("delete configmap written", String::new(), "deleted"),
        ("delete configmap written", String::new(), "not found"),
    ];
    let mut transcripts = Vec::new();
    for kubectl in direct_and_gateway().await? {
        let mut transcript = Vec::new();
        for (command, input, expected) in &steps {
            let output = kubectl.clone().stdin(input).output(command.split(' ')).await?;
            assert!(output.stdout.contains(expected) || output.stderr.contains(expected), "{command}: {output:?}");
            transcript.push(output);
        }
        transcripts.push(transcript);
    }
    assert_eq!(transcripts[1], transcripts[0]);
    Ok(())
}

#[tokio::test]
async fn a_watch_shows_the_same_events_as_directly_from_the_api_server() -> Result<()> {
    let api = &FLEET.get().await?.cluster("cluster1").api;
    api.apply(config_map("watched", "red")).await?;
    let command = ["get", "configmap", "watched", "--watch", "--output-watch-events"];
    let template = r#"jsonpath={.type} {.object.data.colour}{"\n"}"#;
    let [direct, gateway] = direct_and_gateway().await?.map(|kubectl| kubectl.args(command).spawn(["-o", template]));
    let (mut direct, mut gateway) = (direct?, gateway?);
    let mut both_show = async |event: &str| {
        assert_eq!([direct.next_line().await?, gateway.next_line().await?], [event, event]);
        anyhow::Ok(())
    };

    both_show("ADDED red").await?;
    // kubectl prints the first line before it watches, so change the object only once both do.
    let watches = || async {
        let is_ours = |event: &&Value| event["verb"] == "watch" && event["objectRef"]["name"] == "watched";
        api.audit_events().iter().filter(is_ours).nth(1).map(drop).context("fewer than two")
    };
    eventually("both watches have begun", watches).await?;
    api.apply(config_map("watched", "green")).await?;
    both_show("MODIFIED green").await?;
    api.delete("/api/v1/namespaces/demo/configmaps/watched").await?;
    both_show("DELETED green").await
}

#[tokio::test]
async fn each_cluster_s_own_rbac_decides_and_its_audit_log_names_the_caller() -> Result<()> {
    let fleet = FLEET.get().await?;
    let create = |namespace| ["--namespace", namespace, "create", "configmap", "by-alice"];
    fleet.kubectl("cluster1", fleet.alice()).run(create("demo")).await?;
    for (cluster, namespace) in [("cluster1", "default"), ("cluster2", "demo")] {
        let refusal = fleet.kubectl(cluster, fleet.alice()).fails(create(namespace)).await?;
        assert!(refusal.contains(r#"User "alice" cannot create resource "configmaps""#), "{refusal}");
    }
    let object = "/api/v1/namespaces/demo/configmaps/by-alice";
    fleet.cluster("cluster1").api.get(object).await?;
    fleet.cluster("cluster2").api.admin().get(object).send().await?.status_message(404)?;

    let logged = || async {
        let is_it = |event: &Value| event["verb"] == "create" && event["objectRef"]["name"] == "by-alice";
        fleet.cluster("cluster1").api.audit_events().into_iter().find(is_it).context("no such event")
    };
    let event = eventually("cluster1 logs the write", logged).await?;
    assert_eq!(event["impersonatedUser"]["username"], "alice");
    assert_eq!(event["user"]["username"], "system:serviceaccount:spokegate-agent:spokegate-impersonator");
    Ok(())
}

#[tokio::test]
async fn a_hub_service_account_gains_nothing_from_its_namesake_on_the_cluster() -> Result<()> {
    let fleet = FLEET.get().await?;
    let api = &fleet.cluster("cluster2").api;
    fleet.hub_api.create_namespace("ci").await?;
    api.create_namespace("ci").await?;
    for (kind, name) in [
        ("User", "system:serviceaccount:ci:deployer"),
        ("Group", "system:serviceaccounts:ci"),
        ("Group", "system:serviceaccounts"),
    ] {
        api.bind(Some("ci"), "edit", kind, name).await?;
    }
    let list = ["--namespace", "ci", "get", "configmaps"];
    let namesake = fleet.kubectl("cluster2", api.service_account_token("ci", "deployer", &[]).await?);
    eventually("the bindings count", || namesake.run(list)).await?;

    let deployer = fleet.kubectl("cluster2", fleet.hub_api.service_account_token("ci", "deployer", &[]).await?);
    let (user, groups) = whoami(&deployer).await?;
    assert_eq!(user, "cluster:hub:system:serviceaccount:ci:deployer");
    let mapped =
        ["cluster:hub:system:serviceaccounts", "cluster:hub:system:serviceaccounts:ci", "system:authenticated"];
    assert_eq!(groups, mapped);
    let refusal = deployer.fails(list).await?;
    assert!(refusal.contains(&format!(r#"User "{user}" cannot list"#)), "{refusal}");

    api.bind(Some("ci"), "view", "User", &user).await?;
    eventually("a binding for the mapped name counts", || deployer.run(list)).await.map(drop)
}

#[tokio::test]
async fn the_hub_s_admin_is_no_admin_of_a_managed_cluster() -> Result<()> {
    let fleet = FLEET.get().await?;
    let admin = fleet.kubectl("cluster1", fleet.hub_api.token("admin"));
    assert_eq!(whoami(&admin).await?.1, ["cluster:hub:system:masters", "system:authenticated"]);
    assert!(admin.fails(["get", "secrets", "--all-namespaces"]).await?.contains("(Forbidden)"));
    Ok(())
}

#[tokio::test]
async fn a_cluster_s_own_token_passes_through_to_that_cluster_only() -> Result<()> {
    let fleet = FLEET.get().await?;
    let token = fleet.passing_token("cluster1", "demo", "local").await?;
    let (user, groups) = whoami(&fleet.kubectl("cluster1", &token)).await?;
    assert_eq!(user, "system:serviceaccount:demo:local");
    assert_eq!(groups, ["system:authenticated", "system:serviceaccounts", "system:serviceaccounts:demo"]);
    let refusal = fleet.kubectl("cluster2", &token).fails(["auth", "whoami"]).await?;
    assert!(refusal.contains("You must be logged in"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_missing_cluster_or_prefix_is_not_taken_for_a_deleted_object() -> Result<()> {
    let fleet = FLEET.get().await?;
    let object = "/api/v1/namespaces/demo/configmaps/settings";
    for cluster in ["nowhere", ""] {
        let kubectl = fleet.kubectl(cluster, fleet.alice());
        kubectl.fails(["delete", "--ignore-not-found", "configmap", "settings"]).await?;
        kubectl.fails(["wait", "--for=delete", "--timeout=1s", "configmap/settings"]).await?;
        let printed = kubectl.fails(["get", "--raw", object]).await?;
        assert!(!printed.contains("NotFound"), "{printed}");
    }
    Ok(())
}

#[tokio::test]
async fn kubectl_prints_the_gateway_s_own_refusals() -> Result<()> {
    let fleet = FLEET.get().await?;
    for (cluster, code) in [("nowhere", 503), ("No_Name", 400)] {
        let message =
            fleet.client().token(fleet.alice()).get(format!("/{cluster}/api")).send().await?.status_message(code)?;
        let printed = fleet.kubectl(cluster, fleet.alice()).fails(["get", "--raw", "/api"]).await?;
        assert!(printed.contains(&message), "{printed:?} lacks {message:?}");
    }
    // This one fails in discovery, where kubectl hides the body of an error.
    let printed = fleet.kubectl("nowhere", fleet.alice()).fails(["get", "pods"]).await?;
    assert!(printed.contains(r#"cluster "nowhere" is not registered"#), "{printed}");
    Ok(())
}
