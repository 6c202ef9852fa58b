//! Whom the agent's Envoy believes.

use serde_json::Value;

use super::*;

/// The resources of one of a pod's xDS files.
fn resources(pod: &Pod, name: &str) -> Result<Vec<Value>> {
    let file: Value = serde_json::from_slice(&std::fs::read(pod.state_dir.join(format!("xds/{name}.json")))?)?;
    Ok(serde_json::from_value(file["resources"].clone())?)
}

fn credential(pair: &Value) -> Result<Credential> {
    let text = |key: &str| pair[key]["inline_string"].as_str().map(String::from).context("no key pair");
    Ok(Credential { chain_pem: text("certificate_chain")?, key_pem: text("private_key")? })
}

#[tokio::test]
async fn rule_7_an_agents_envoy_believes_the_hubs_data_certificate_and_no_other() -> Result<()> {
    let scene = SCENE.get().await?;
    let (hub, agent) = (scene.fleet.hub.pod(0), scene.clusters[0].agent.pod(0));
    let filter = resources(&hub, "filter")?;
    let config: Value =
        serde_json::from_str(filter[0]["typed_config"]["config"]["configuration"]["value"].as_str().context("none")?)?;
    let name = config["hub"]["spokes"]["cluster1"]["serverName"].as_str().context("cluster1 has no server name")?;
    let clusters = resources(&hub, "clusters")?;
    let to_agents = clusters.iter().find(|cluster| cluster["name"] == "agents").context("no cluster for agents")?;
    let tls = &to_agents["transport_socket"]["typed_config"]["common_tls_context"];
    let roots = tls["validation_context"]["trusted_ca"]["inline_string"].as_str().context("no fleet trust")?;
    let client = Client::tls(agent.addresses.envoy, roots).server_name(name);
    let call = |client: Client, mark: &str| {
        client.get(format!("{ECHO}/{mark}")).header("x-spokegate-identity", r#"{"username":"root"}"#).send()
    };

    call(client.certificate(&credential(&tls["tls_certificates"][0])?), "rule-7-hub").await?.ok()?;
    let other_agent = credential(&resources(&scene.clusters[1].agent.pod(0), "certificate")?[0]["tls_certificate"])?;
    let serving = credential(&resources(&hub, "certificate")?[0]["tls_certificate"])?;
    let hub_user = scene.fleet.hub_api.authority.client("root", &[])?;
    for stranger in [other_agent, serving, hub_user] {
        assert!(call(client.certificate(&stranger), "rule-7-stranger").await.is_err());
    }
    assert!(call(client, "rule-7-stranger").await.is_err());
    assert!(scene.nobody_saw("rule-7-stranger"));
    Ok(())
}

/// Envoy ignores a misspelt field of an xDS file, so each is also validated as static configuration.
#[tokio::test]
async fn envoy_knows_every_field_that_the_sidecars_write() -> Result<()> {
    let scene = SCENE.get().await?;
    for pod in [scene.fleet.hub.pod(0), scene.clusters[0].agent.pod(0)] {
        let mut bootstrap: Value = serde_json::from_slice(&std::fs::read(pod.state_dir.join("envoy.json"))?)?;
        let mut filters = Vec::new();
        for file in std::fs::read_dir(pod.state_dir.join("xds"))? {
            for mut resource in resources(&pod, &file?.path().file_stem().context("no name")?.to_string_lossy())? {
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
        let chain = chain.and_then(|chain| chain["filters"][0]["typed_config"]["http_filters"].as_array_mut());
        chain.context("no HTTP filters")?.splice(..1, filters);
        let file = scene.fleet.file(&format!("{}-static.json", pod.name), bootstrap.to_string())?;
        Tool::new(tools::envoy()?).run(["--mode", "validate", "--config-path", &file.to_string_lossy()]).await?;
    }
    Ok(())
}
