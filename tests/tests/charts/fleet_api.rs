//! The fleet API's container, and the values for login.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::Chart;

use crate::{CLUSTER, all_values, of_kind, render};

#[tokio::test]
async fn rule_13_the_fleet_api_has_no_token_no_secret_and_no_state_folder() -> Result<()> {
    let api = &CLUSTER.get().await?.api;
    api.create_namespace("mounts").await?;
    api.service_account_token("mounts", "spokegate-hub", &[]).await?;
    let manifests = Chart::Hub.render("mounts", &all_values(Chart::Hub)?).await?;
    let pod =
        json!({"metadata": {"name": "pod"}, "spec": of_kind(&manifests, "Deployment")[0]["spec"]["template"]["spec"]});
    // The API server's admission adds the token's volume.
    let admitted = api.admin().post("/api/v1/namespaces/mounts/pods?dryRun=All").json(&pod).send().await?.ok()?;
    let [sidecar, fleet_api] = [0, 1].map(|index| &admitted["spec"]["initContainers"][index]);
    let names = |container: &Value, key: &str| -> Vec<Value> {
        container[key].as_array().into_iter().flatten().map(|item| item["name"].clone()).collect()
    };
    ensure!(sidecar["volumeMounts"].to_string().contains("kube-api-access"), "{sidecar}");
    assert_eq!(names(fleet_api, "volumeMounts"), ["fleet-sockets", "config", "no-token"]);
    assert_eq!(names(fleet_api, "env"), ["RUST_LOG", "SPOKEGATE_LOG_FORMAT"]);
    assert_eq!([&fleet_api["name"], &fleet_api["resources"]["limits"]["memory"]], ["fleet-api", "512Mi"]);
    Ok(())
}

#[tokio::test]
async fn a_hub_that_serves_no_fleet_api_has_no_trace_of_its_container() -> Result<()> {
    for (mut values, has_it) in [
        (json!({}), true),
        (json!({"fleet": {"enabled": false}}), false),
        (json!({"userServer": {"enabled": false}}), false),
    ] {
        for switch in ["networkPolicies", "serviceMonitor"] {
            values[switch] = json!({"enabled": true});
        }
        let text = Value::from(render(Chart::Hub, values).await?.objects).to_string();
        assert_eq!(["fleet-api", "fleet-sockets", "fleet-health", "9091"].map(|it| text.contains(it)), [has_it; 4]);
    }
    Ok(())
}

#[tokio::test]
async fn a_login_client_must_be_one_whose_tokens_the_hub_accepts() -> Result<()> {
    let values = |login: Value| {
        let jwt = json!({
            "issuer": {"url": "https://a.example", "audiences": ["cli"]},
            "claimMappings": {
                "username": {"expression": "claims.sub"},
                "groups": {"expression": "claims.roles"},
                "uid": {"expression": "claims.sub"},
                "extra": [{"key": "example.com/tenant", "valueExpression": "claims.tenant"}],
            },
            "claimValidationRules": [{"expression": "claims.hd == 'example.com'", "message": "wrong domain"}],
            "userValidationRules": [{"expression": "user.username != 'root'", "message": "not root"}],
        });
        json!({"authentication": {"jwt": [jwt], "login": login}})
    };
    let good = json!({"issuer": "https://a.example", "clientID": "cli", "scopes": ["openid", "api://a/b.read"]});
    render(Chart::Hub, values(json!([good]))).await?;
    for (login, cause) in [
        (json!([{"issuer": "https://b.example", "clientID": "cli"}]), "login[0].issuer"),
        (json!([{"issuer": "https://a.example", "clientID": "web"}]), "login[0].clientID"),
        (json!([good, good]), "login[1].issuer"),
        (json!([{"issuer": "https://a.example", "clientID": "cli", "clientSecret": "s"}]), "clientSecret"),
        (json!([{"issuer": "https://a.example", "clientID": "cli", "scopes": ["openid email"]}]), "scopes"),
    ] {
        let refusal = render(Chart::Hub, values(login)).await.err().context("it was rendered")?.to_string();
        ensure!(refusal.contains(cause), "{refusal}");
    }
    Ok(())
}
