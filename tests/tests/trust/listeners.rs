//! Which peers the agent's Envoy trusts.

use serde_json::Value;

use super::*;

#[tokio::test]
async fn rule_7_an_agents_envoy_trusts_the_hubs_data_certificate_and_no_other() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (client, as_hub) = fixture.fleet.agent_client("cluster1").await?;
    let call = |client: Client, mark: &str| {
        client.get(format!("{ECHO}/{mark}")).header("x-spokegate-identity", r#"{"username":"root"}"#).send()
    };

    call(client.certificate(&as_hub), "rule-7-hub").await?.ok()?;
    let own = |pod: Arc<Pod>| Credential::from_xds(&pod.xds("certificate")?[0]["tls_certificate"]);
    let (other_agent, serving) = (own(fixture.clusters[1].agent.pod(0))?, own(fixture.fleet.hub.pod(0))?);
    let hub_user = fixture.fleet.hub_api.authority.client("root", &[])?;
    for untrusted in [other_agent, serving, hub_user] {
        assert!(call(client.certificate(&untrusted), "rule-7-untrusted").await.is_err());
    }
    assert!(call(client, "rule-7-untrusted").await.is_err());
    assert!(fixture.never_forwarded("rule-7-untrusted"));
    Ok(())
}

/// A module that exports no callback, and so passes every request unchanged.
const NOOP_FILTER: &str = r#"(module
    (memory (export "memory") 1)
    (func (export "proxy_abi_version_0_2_1"))
    (func (export "proxy_on_memory_allocate") (param i32) (result i32) i32.const 0))"#;

#[tokio::test]
async fn rule_4_without_the_filters_decision_no_header_selects_the_agents_credential() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, api) = (&fixture.fleet, &fixture.clusters[0].api);
    let wasm = fleet.file("idle.wasm", wat::parse_str(NOOP_FILTER)?)?;
    let agent = &fleet.add_cluster_on("unfiltered", api).await?.agent;
    agent.set_version(Version { wasm, ..Version::current()? });
    agent.install(fleet.join_values("unfiltered").await?).await?;
    agent.wait_until_ready().await?;
    let (client, as_hub) = eventually("the hub routes to it", || fleet.agent_client("unfiltered")).await?;
    for route in ["api-impersonated", "api-impersonated-alone", "api-own-token"] {
        let call = client.certificate(&as_hub).get("/version").header("impersonate-user", "root");
        let call = call.header("x-spokegate-upstream", route).header("wasm.route", route).header("route", route);
        assert!(call.send().await?.status_message(400)?.contains("route_not_found"));
    }
    Ok(())
}

/// Envoy ignores a misspelt field of an xDS file, so each is also validated as static configuration.
#[tokio::test]
async fn envoy_knows_every_field_that_the_sidecars_write() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    for pod in [fixture.fleet.hub.pod(0), fixture.clusters[0].agent.pod(0)] {
        let mut bootstrap: Value = serde_json::from_slice(&std::fs::read(pod.state_dir.join("envoy.json"))?)?;
        let mut filters = Vec::new();
        for file in std::fs::read_dir(pod.state_dir.join("xds"))? {
            for mut resource in pod.xds(&file?.path().file_stem().context("no name")?.to_string_lossy())? {
                let kind = resource.as_object_mut().and_then(|fields| fields.remove("@type")).context("no type")?;
                let list = match kind.as_str().and_then(|kind| kind.rsplit('.').next()) {
                    Some("Cluster") => &mut bootstrap["static_resources"]["clusters"],
                    Some("Secret") => &mut bootstrap["static_resources"]["secrets"],
                    _ => {
                        filters.push(resource);
                        continue;
                    }
                };
                *list = list.as_array().into_iter().flatten().cloned().chain([resource]).collect();
            }
        }
        bootstrap["dynamic_resources"] = Value::Null;
        let chain = bootstrap["static_resources"]["listeners"][0]["filter_chains"]
            .as_array_mut()
            .and_then(|all| all.last_mut());
        let chain = chain.and_then(|chain| chain["filters"].as_array_mut()?.last_mut());
        let chain = chain.and_then(|manager| manager["typed_config"]["http_filters"].as_array_mut());
        chain.context("no HTTP filters")?.splice(..1, filters);
        let file = fixture.fleet.file(&format!("{}-static.json", pod.name), bootstrap.to_string())?;
        Tool::new(tools::envoy()?).run(["--mode", "validate", "--config-path", &file.to_string_lossy()]).await?;
    }
    Ok(())
}
