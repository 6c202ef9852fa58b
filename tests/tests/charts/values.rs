//! What values turn into, and which values are refused.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_api::settings::{AgentSettings, HubSettings};
use spokegate_tests::{Chart, Manifests, Tool, tools};

use crate::{CHARTS, all_values, folder, of_kind, render, with_required};

/// The settings, parsed as the sidecar does.
pub fn settings<T: serde::de::DeserializeOwned>(manifests: &Manifests) -> Result<T> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, manifests.config()?)?;
    Ok(spokegate_api::settings::load(file.path())?)
}

fn pod(manifests: &Manifests) -> &Value {
    &of_kind(manifests, "Deployment")[0]["spec"]["template"]
}

#[tokio::test]
async fn both_charts_lint_and_have_the_products_version() -> Result<()> {
    for chart in CHARTS {
        let helm = Tool::new(tools::pinned("helm")?).stdin(all_values(chart)?.to_string());
        helm.run(["lint", "--strict", &folder(chart).to_string_lossy(), "-f", "-"]).await?;
        let about = crate::read_yaml(folder(chart).join("Chart.yaml"))?;
        assert_eq!([&about["version"], &about["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    }
    Ok(())
}

#[tokio::test]
async fn manifests_depend_on_the_values_alone() -> Result<()> {
    for chart in CHARTS {
        let (first, second) = (render(chart, all_values(chart)?).await?, render(chart, all_values(chart)?).await?);
        assert_eq!(first.objects, second.objects);
        // `helm template` answers every lookup with nothing, so rendering twice would not show one.
        for template in fs::read_dir(folder(chart).join("templates"))? {
            let path = template?.path();
            ensure!(!fs::read_to_string(&path)?.contains("lookup "), "{} looks something up", path.display());
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_charts_defaults_are_the_sidecars() -> Result<()> {
    let mut hub = HubSettings::default();
    hub.envoy.max_heap_bytes = (1 << 30) * 4 / 5;
    hub.sidecar.memory_limit_bytes = 1 << 30;
    hub.tracing.sample_percent = Some(1.0);
    let rendered: HubSettings = settings(&render(Chart::Hub, json!({})).await?)?;
    assert_eq!(format!("{rendered:?}"), format!("{hub:?}"));

    let mut agent = AgentSettings { cluster_name: "cluster1".into(), ..AgentSettings::default() };
    agent.envoy.max_heap_bytes = (512 << 20) * 4 / 5;
    agent.sidecar.memory_limit_bytes = 256 << 20;
    let rendered: AgentSettings = settings(&render(Chart::Agent, json!({})).await?)?;
    assert_eq!(format!("{rendered:?}"), format!("{agent:?}"));
    Ok(())
}

#[tokio::test]
async fn every_setting_can_be_set_and_strings_stay_strings() -> Result<()> {
    let mut values = all_values(Chart::Hub)?;
    // Here alone, since a store makes the hub a StatefulSet.
    values["audit"] = json!({
        "store": "s3://a", "retention": "7y", "endpoint": "https://s3.example.com", "s3": {"region": "null"},
        "certificateAuthority": "-----BEGIN CERTIFICATE-----", "azure": {"account": "007"},
    });
    let hub: HubSettings = settings(&render(Chart::Hub, values).await?)?;
    let agent: AgentSettings = settings(&render(Chart::Agent, all_values(Chart::Agent)?).await?)?;
    let all = format!("{hub:#?}\n{agent:#?}");
    let mut unset: Vec<_> = all.lines().filter(|line| line.ends_with(": None,") || line.ends_with(": [],")).collect();
    // It reaches the sidecar as a variable, from a Secret.
    unset.retain(|line| !line.contains("https_proxy"));
    ensure!(unset.is_empty(), "give these a value in the chart and in everything-*.yaml: {unset:?}");

    assert_eq!(hub.proxy_server.addresses, ["tunnels.example.com:443", "[2001:db8::1]:8091"]);
    assert_eq!(hub.user_server.additional_sans, ["192.0.2.1", "yes"]);
    assert_eq!(hub.authentication.jwt[0].claim_mappings.username.prefix.as_deref(), Some(""));
    assert_eq!(hub.certificates.join_lifetime.as_secs(), 5400);
    assert_eq!(agent.cluster_name, "007");
    assert_eq!(agent.proxy.ca.as_deref(), Some("two\r\nlines"));
    let names = &agent.identity;
    let names = [&names.allowed_users, &names.allowed_groups, &names.denied_users, &names.denied_groups];
    assert_eq!(names.map(|list| list[0].as_str()), ["null", "1e3", "*", "# a: b"]);
    Ok(())
}

#[tokio::test]
async fn each_toggle_reaches_the_sidecar_and_replaces_the_pods() -> Result<()> {
    for chart in CHARTS {
        let before = render(chart, json!({})).await?;
        for toggle in ["enableKubeApiProxy", "enableServiceProxy", "enableImpersonation"] {
            let after = render(chart, json!({toggle: false})).await?;
            assert_eq!(settings::<Value>(&after)?[toggle], false);
            assert_ne!(pod(&after)["metadata"], pod(&before)["metadata"]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn live_reloaded_values_replace_no_pod() -> Result<()> {
    let listed = json!([{"namespace": "default", "service": "web", "port": 80}]);
    let exposing = render(Chart::Hub, json!({"exposedServices": listed})).await?;
    let list = of_kind(&exposing, "ConfigMap").into_iter().find_map(|each| each["data"]["services.yaml"].as_str());
    assert_eq!(serde_saphyr::from_str::<Value>(list.context("no list")?)?, listed);
    assert_eq!(pod(&exposing), pod(&render(Chart::Hub, json!({})).await?));

    let joining = render(Chart::Agent, json!({"joinBundle": "opaque"})).await?;
    assert_eq!(of_kind(&joining, "Secret")[0]["data"]["bundle"], "b3BhcXVl");
    assert_eq!(pod(&joining), pod(&render(Chart::Agent, json!({})).await?));
    Ok(())
}

#[tokio::test]
async fn a_disabled_port_is_not_exposed() -> Result<()> {
    let konnectivity = json!({"enabled": true, "clientCASecret": "ca"});
    for (chart, mut values, offered, open) in [
        (Chart::Hub, json!({}), &[8091, 8092, 9090, 9091, 9092][..], &[8091, 8092, 9090, 9091, 9092][..]),
        (Chart::Hub, json!({"userServer": {"enabled": false}}), &[8091, 8092, 9090], &[8091, 8092, 9090]),
        (
            Chart::Hub,
            json!({"konnectivity": konnectivity}),
            &[8090, 8091, 8092, 9090, 9091, 9092],
            &[8090, 8091, 8092, 9090, 9091, 9092],
        ),
        (Chart::Agent, json!({}), &[], &[9090]),
        (Chart::Agent, json!({"service": {"enabled": true}}), &[7443], &[7443, 9090]),
    ] {
        values["networkPolicies"] = json!({"enabled": true});
        let manifests = render(chart, values.clone()).await?;
        let ports = |holders: Vec<&Value>| {
            let all = holders.into_iter().filter_map(|holder| holder["ports"].as_array()).flatten();
            let mut numbers: Vec<_> = all.filter_map(|port| port["port"].as_u64()).collect();
            numbers.sort_unstable();
            numbers
        };
        let services = of_kind(&manifests, "Service").into_iter().map(|service| &service["spec"]);
        assert_eq!(ports(services.collect()), offered, "{values}");
        let rules = of_kind(&manifests, "NetworkPolicy")[0]["spec"]["ingress"].as_array().context("no rules")?;
        assert_eq!(ports(rules.iter().collect()), open, "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn routes_lead_from_the_public_hosts_to_the_services() -> Result<()> {
    let manifests = render(Chart::Hub, all_values(Chart::Hub)?).await?;
    let routes: Vec<_> = of_kind(&manifests, "TLSRoute").iter().map(|route| route["spec"].clone()).collect();
    let route = |hosts: &[&str], service| json!({"parentRefs": [{"name": "edge"}], "hostnames": hosts, "rules": [{"backendRefs": [{"name": service, "port": 443}]}]});
    assert_eq!(
        routes,
        [
            route(&["tunnels.example.com"], "spokegate-tunnels"),
            route(&["gateway.example.com", "*.clusters.example.com"], "cluster-proxy-addon-user")
        ]
    );
    Ok(())
}

#[tokio::test]
async fn an_ipv6_entrypoint_gets_its_brackets() -> Result<()> {
    for address in ["2001:db8::1", "[2001:db8::1]"] {
        let hub: HubSettings =
            settings(&render(Chart::Hub, json!({"proxyServer": {"entrypointAddress": address}})).await?)?;
        assert_eq!(hub.proxy_server.addresses, ["[2001:db8::1]:8091"]);
    }
    Ok(())
}

#[tokio::test]
async fn envoy_sheds_load_before_its_memory_limit_however_that_is_spelled() -> Result<()> {
    for (envoy, heap) in [
        (json!({"resources": {"limits": {"memory": "2.5Gi"}}}), 2_u64 << 30),
        (json!({"resources": {"limits": {"memory": "500M"}}}), 400_000_000),
        (json!({"resources": {"limits": {"memory": "1e9"}}}), 800_000_000),
        (json!({"resources": {"limits": {"memory": 5_000_000_000_u64}}}), 4_000_000_000),
        (json!({"resources": {"limits": null}}), 0),
        (json!({"resources": null}), 0),
        (json!({"maxHeapBytes": 3_000_000_000_u64}), 3_000_000_000),
    ] {
        let hub: HubSettings = settings(&render(Chart::Hub, json!({"envoy": envoy})).await?)?;
        assert_eq!(hub.envoy.max_heap_bytes, heap, "{envoy}");
    }
    Ok(())
}

#[tokio::test]
async fn kubelet_waits_for_the_drain() -> Result<()> {
    let manifests = render(Chart::Agent, json!({"envoy": {"drainGrace": "1h2m08s"}})).await?;
    assert_eq!(settings::<AgentSettings>(&manifests)?.envoy.drain_grace.as_secs(), 3728);
    assert_eq!(pod(&manifests)["spec"]["terminationGracePeriodSeconds"], 3728 + 20);
    Ok(())
}

#[tokio::test]
async fn pod_options_reach_the_pod() -> Result<()> {
    for chart in CHARTS {
        let values = all_values(chart)?;
        let manifests = render(chart, values.clone()).await?;
        let (metadata, spec) = (&pod(&manifests)["metadata"], &pod(&manifests)["spec"]);
        for key in [
            "imagePullSecrets",
            "nodeSelector",
            "tolerations",
            "affinity",
            "topologySpreadConstraints",
            "priorityClassName",
        ] {
            assert_eq!(spec[key], values[key], "{key}");
        }
        assert_eq!([&metadata["labels"]["tier"], &metadata["annotations"]["example.com/note"]], ["edge", "true"]);
        for container in [&spec["initContainers"][0], &spec["containers"][0]] {
            let digest = values["image"]["digest"].as_str().context("no digest")?;
            assert_eq!(container["image"], format!("registry.example.com/spokegate@{digest}"));
            assert!(container["env"].as_array().is_some_and(|env| env.contains(&values["extraEnv"][0])));
            assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
        }
        ensure!(!spec.to_string().contains("runAsUser"), "OpenShift refuses a fixed user");
    }
    Ok(())
}

#[tokio::test]
async fn a_typo_or_a_contradiction_is_refused_by_name() -> Result<()> {
    let mappings = json!({"username": {"claim": "sub", "prefix": "", "expression": "claims.sub"}});
    let issuer = json!({"issuer": {"url": "https://a.example", "audiences": ["a"]}, "claimMappings": mappings});
    let token = |account| json!({"services": {"tokens": [{"serviceAccount": account, "services": ["a/b"]}]}});
    let argocd = |selector| json!({"argocd": {"enabled": true, "selector": selector}});
    for (chart, values, named) in [
        (Chart::Hub, json!({"replica": 3}), "replica"),
        (Chart::Hub, json!({"userServer": {"additionalSans": ["a"]}}), "additionalSans"),
        (Chart::Hub, json!({"userServer": {"url": "gateway.example.com"}}), "userServer/url"),
        (Chart::Hub, json!({"userServer": {"ingress": {"enabled": true}}}), "userServer.url"),
        (Chart::Hub, json!({"proxyServer": {"entrypointAddress": "a.example:443"}}), "entrypointAddress"),
        (Chart::Hub, json!({"exposedServices": [{"namespace": "a", "service": "b", "acess": "open"}]}), "acess"),
        (Chart::Hub, json!({"authentication": {"jwt": [issuer]}}), "expression"),
        (Chart::Hub, json!({"certificates": {"joinLifetime": 3600}}), "joinLifetime"),
        (Chart::Hub, json!({"konnectivity": {"enabled": true}}), "konnectivity.clientCASecret"),
        (Chart::Hub, json!({"envoy": {"resources": {"limits": {"memory": "1GB"}}}}), "limits.memory"),
        (Chart::Hub, argocd(json!({"matchLabel": {"env": "prod"}})), "matchLabel"),
        (Chart::Hub, argocd(json!({"matchLabels": {"reported.spokegate.io/env": "a"}})), "argocd.reportedLabels"),
        (Chart::Hub, argocd(json!({"matchExpressions": [{"key": "env", "operator": "In"}]})), "operator"),
        (Chart::Hub, json!({"clusterProfiles": {"enabled": true}, "userServer": {"enabled": false}}), "userServer"),
        (Chart::Hub, json!({"tlsConfig": {"cipherSuites": ["TLS_RSA_WITH_RC4_128_SHA"]}}), "cipherSuites"),
        (Chart::Hub, json!({"global": {"imageRegistry": "https://mirror.example"}}), "imageRegistry"),
        (Chart::Hub, json!({"autoscaling": {"enabled": true, "minReplicas": 9}}), "maxReplicas"),
        (
            Chart::Hub,
            json!({"replicas": 1, "autoscaling": {"enabled": true}, "audit": {"store": "file:///a"}}),
            "share",
        ),
        (Chart::Agent, json!({"clusterName": ""}), "spokegate join"),
        (Chart::Agent, json!({"clusterName": "Cluster_1"}), "clusterName"),
        (Chart::Agent, json!({"enableImpersonation": "false"}), "enableImpersonation"),
        (Chart::Agent, json!({"identity": {"deniedGroup": ["a"]}}), "deniedGroup"),
        (Chart::Agent, json!({"identity": {"unfilteredGroups": true}}), "cluster:hub:system:masters"),
        (Chart::Agent, json!({"identity": {"impersonateOnly": {"users": ["a"]}}}), "impersonateOnly.groups"),
        (Chart::Agent, json!({"identity": {"impersonateOnly": {"groups": ["a"]}}}), "impersonateOnly.users"),
        (Chart::Agent, json!({"passThrough": null}), "--reset-then-reuse-values"),
        (Chart::Agent, json!({"services": {"deny": ["prometheus"]}}), "services/deny"),
        (Chart::Agent, json!({"joinBundle": "a", "existingSecret": "b"}), "existingSecret"),
        (Chart::Agent, json!({"impersonator": "spokegate-agent"}), "impersonator"),
        (Chart::Agent, token("spokegate-impersonator"), "services.tokens"),
        (Chart::Agent, token("spokegate-agent"), "services.tokens"),
    ] {
        let helm = Tool::new(tools::pinned("helm")?).stdin(with_required(chart, values.clone()).to_string());
        let refusal = helm.fails(["template", &folder(chart).to_string_lossy(), "-f", "-"]).await?;
        ensure!(refusal.contains(named), "{values} was refused without {named:?}: {refusal}");
    }
    Ok(())
}

#[test]
fn no_mapping_of_a_schema_takes_unknown_keys() -> Result<()> {
    fn check(schema: &Value) {
        assert!(schema["properties"].is_null() || schema["additionalProperties"] == false, "it is open: {schema}");
        // A condition only narrows the mapping that it is in.
        let parts = schema.as_object().into_iter().flatten().filter(|(key, _)| !matches!(key.as_str(), "if" | "then"));
        parts.for_each(|(_, part)| check(part));
    }
    for chart in CHARTS {
        check(&serde_json::from_slice(&fs::read(folder(chart).join("values.schema.json"))?)?);
    }
    Ok(())
}

/// A key with nothing after it is null, and Helm then drops the default: `replicas:` would mean 0.
#[tokio::test]
async fn a_value_left_blank_is_refused_unless_its_default_is_empty() -> Result<()> {
    /// Sets the empty values to null, and lists the paths of the other numbers, booleans and strings.
    fn blank(values: &mut Value, path: String, others: &mut Vec<String>) {
        match values {
            Value::Object(mapping) if !mapping.is_empty() => {
                mapping.iter_mut().for_each(|(key, value)| blank(value, format!("{path}/{key}"), others));
            }
            Value::Array(list) if !list.is_empty() => {}
            Value::Object(_) | Value::Array(_) => *values = Value::Null,
            _ if *values == "" => *values = Value::Null,
            _ if path.contains("/resources/") || path.contains("ecurityContext/") => {}
            _ => others.push(path),
        }
    }
    for chart in CHARTS {
        let (mut values, mut others) = (crate::read_yaml(folder(chart).join("values.yaml"))?, Vec::new());
        blank(&mut values, String::new(), &mut others);
        let (blanked, plain) = (render(chart, values.clone()).await?, render(chart, json!({})).await?);
        assert_eq!(pod(&blanked)["spec"], pod(&plain)["spec"]);
        assert_eq!(blanked.objects.len(), plain.objects.len());

        for path in &others {
            values.pointer_mut(path).context("no such value")?.take();
        }
        let refusal = render(chart, values).await.err().context("blank values were taken")?.to_string();
        for (parent, key) in others.iter().filter_map(|path| path.rsplit_once('/')) {
            let names_it = |line: &str| line.contains(&format!("at '{parent}'")) && line.contains(&format!("'{key}'"));
            ensure!(refusal.lines().any(names_it), "{parent}/{key} is not named in {refusal}");
        }
    }
    Ok(())
}
